"""A YAML file as plain text values that remember their lines."""

import re
import sys
from typing import TYPE_CHECKING, NamedTuple

from hwmon.collectors.text import decode
from hwmon.model.errors import ConfigError

if TYPE_CHECKING:
    import yaml

MAX_BYTES = 256 << 10
MAX_DEPTH = 16
MAX_NODES = 20_000  # after aliases are expanded
DOS_END_OF_FILE = "\x1a"
# PyYAML takes a key that begins with * or ! for an alias or a tag, and would repeat it.
_UNDEFINED_NAME = re.compile(r"(undefined (?:alias|tag handle)) .*")
_QUOTE_IT = r"\1; a value that begins with * or ! needs quotes"


class Node(NamedTuple):
    """Scalars stay text, so that YAML never turns `no` or `1:30` into something else."""

    line: int
    value: "str | list[Node] | list[tuple[Node, Node]] | None"
    is_mapping: bool = False


class Invalid(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is too large: the limit is {MAX_BYTES >> 10} KiB")
    text = re.sub("\r\n?", "\n", decode(data))
    # Text copied from a web page is indented with no-break spaces.
    return text.replace("\N{NO-BREAK SPACE}", " ").rstrip(DOS_END_OF_FILE)


def parse(text: str) -> Node:
    if all(map(_says_nothing, text.split("\n"))):  # as installed; PyYAML would take 1 MiB
        return Node(1, None)
    import yaml

    _check_indents(text)
    # YAML forbids tabs, but a file that uses them throughout has only one reading.
    text = text.replace("\t", "    ")
    try:
        _check_depth(text)
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a key.
        mark = error.problem_mark
        problem = _UNDEFINED_NAME.sub(_QUOTE_IT, error.problem or "")
        raise Invalid(mark.line + 1 if mark else 1, f"not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Invalid(line, "holds a control character; is this a text file?") from None
    except (ValueError, OverflowError):  # PyYAML passes an escape's number to chr() unchecked
        raise Invalid(_line_of_bad_escape(text), "an escape is beyond \\U0010FFFF") from None
    return Node(1, None) if root is None else _Converter().convert(root, 0)


def _says_nothing(line: str) -> bool:
    return line.isprintable() and line.lstrip(" ")[:1] in ("", "#")


def _line_of_bad_escape(text: str) -> int:
    escapes = re.finditer(r"\\U([0-9a-fA-F]{8})", text)
    position = next((found.start() for found in escapes if int(found[1], 16) > sys.maxunicode), 0)
    return text.count("\n", 0, position) + 1


def _check_indents(text: str) -> None:
    indents = {
        number: line.removesuffix(line.lstrip(" \t"))
        for number, line in enumerate(text.split("\n"), start=1)
        if line.strip() and not line.strip().startswith("#")
    }
    tabbed = [number for number, indent in indents.items() if "\t" in indent]
    if tabbed and any(indent.startswith(" ") for indent in indents.values()):
        raise Invalid(tabbed[0], "this line is indented with a tab and others with spaces")


def _check_depth(text: str) -> None:
    """Checked before composing, which recurses."""
    import yaml

    depth = 0
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH and event.start_mark:
            raise Invalid(event.start_mark.line + 1, f"nested more than {MAX_DEPTH} deep")


class _Converter:
    def __init__(self) -> None:
        self._count = 0

    def convert(self, node: "yaml.Node", depth: int) -> Node:
        import yaml

        line = node.start_mark.line + 1
        self._count += 1
        if self._count > MAX_NODES or depth > MAX_DEPTH:
            raise Invalid(line, f"too many values, or aliases that expand past {MAX_NODES:,}")
        if isinstance(node, yaml.SequenceNode):
            return Node(line, [self.convert(item, depth + 1) for item in node.value])
        if isinstance(node, yaml.MappingNode):
            pairs = [
                (self.convert(k, depth + 1), self.convert(v, depth + 1)) for k, v in node.value
            ]
            return Node(line, pairs, is_mapping=True)
        return Node(line, None if node.tag.endswith(":null") else node.value.strip())
