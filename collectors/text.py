"""Bytes into text, for every file that a person may have saved."""

import codecs
import json
from collections.abc import Iterable, Iterator
from itertools import chain

# An old editor saves a degree sign or an accent as one Windows-1252 byte. As an error handler,
# that reading applies to the byte alone, and the rest of the file stays UTF-8.
_STRAY_BYTES = "hwmon.windows-1252"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_STRAY_BYTES, _as_windows_1252)


def decode_stream(chunks: Iterable[bytes]) -> Iterator[str]:
    """UTF-8, UTF-16 or UTF-32, with or without a BOM. The first chunk needs four bytes."""
    rest = iter(chunks)
    first = next(rest, b"")
    return codecs.iterdecode(chain([first], rest), json.detect_encoding(first), _STRAY_BYTES)


def decode(data: bytes) -> str:
    return "".join(decode_stream([data]))
