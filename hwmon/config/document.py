"""A YAML file as plain text values that remember their lines."""

import codecs
import re
from typing import NamedTuple

import yaml

from hwmon.model.errors import ConfigError

MAX_BYTES = 256 << 10
MAX_DEPTH = 16
MAX_NODES = 20_000  # after aliases are expanded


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
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # a degree sign saved by an old editor
    return re.sub("\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a")


def parse(text: str) -> Node:
    lines = text.split("\n")
    indents = [line[: len(line) - len(line.lstrip(" \t"))] for line in lines]
    used = [(n, i) for n, i in enumerate(indents) if lines[n].strip()[:1] not in ("", "#")]
    tabbed = [number for number, indent in used if "\t" in indent]
    if tabbed and any(indent.startswith(" ") for _, indent in used):
        raise Invalid(tabbed[0] + 1, "this line is indented with a tab and others with spaces")
    # YAML forbids tabs, but a file that uses them throughout has only one reading.
    text = text.replace("\t", "    ")
    try:
        _check_depth(text)
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a key.
        mark = error.problem_mark
        raise Invalid(mark.line + 1 if mark else 1, f"not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Invalid(line, "holds a control character; is this a text file?") from None
    return Node(1, None) if root is None else _Converter().convert(root, 0)


def _check_depth(text: str) -> None:
    """Checked before composing, which recurses."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH and event.start_mark:
            raise Invalid(event.start_mark.line + 1, f"nested more than {MAX_DEPTH} deep")


class _Converter:
    def __init__(self) -> None:
        self._count = 0

    def convert(self, node: yaml.Node, depth: int) -> Node:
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
