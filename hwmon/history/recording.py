"""Reads a recording: OpenMetrics text with a time stamp on every sample, plain or gzipped."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from typing import IO, Any

from hwmon.collectors.sample import printable
from hwmon.history.spool import LATEST_TIME, MAX_SERIES, Row, Spool
from hwmon.model.errors import UserError

MAX_LINE_CHARACTERS = 1 << 20
MAX_BYTES = 32 << 30  # unpacked; a week of a large machine is about 10 GiB
MAX_RATIO = 200  # real recordings pack 15 to 50 times
MAX_LINES_WITHOUT_A_SAMPLE = 1_000_000
_CHUNK_BYTES = 1 << 18


class _Counted(io.RawIOBase):
    """Counts what is read, which a pipe cannot be asked."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        return len(data)


def read_recording(path: str, spool: Spool) -> None:
    """`-` is standard input."""
    try:
        if path == "-":
            read_stream(sys.stdin.buffer, spool)
        else:
            with open(path, "rb") as file:
                read_stream(file, spool)
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path}: the gzip data is damaged ({error})") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def read_stream(file: IO[bytes], spool: Spool) -> None:
    spool.add(_rows(_lines(file, spool.notes), spool))


def _chunks(file: IO[bytes], notes: list[str]) -> Iterator[bytes]:
    packed = _Counted(file)
    buffered = io.BufferedReader(packed)
    source = gzip.GzipFile(fileobj=buffered) if buffered.peek(2)[:2] == b"\x1f\x8b" else buffered
    unpacked = 0
    try:
        while chunk := source.read1(_CHUNK_BYTES):
            unpacked += len(chunk)
            if unpacked > MAX_BYTES:
                raise UserError(f"too large: the limit is {MAX_BYTES >> 30} GiB, unpacked")
            if unpacked > MAX_RATIO * packed.count + (1 << 20):
                raise UserError(f"compressed more than {MAX_RATIO} times, as no recording is")
            yield chunk
    except EOFError:
        notes.append("the gzip data is cut short; the recording is read as far as it goes")


def _lines(file: IO[bytes], notes: list[str]) -> Iterator[str]:
    decoder: io.IncrementalNewlineDecoder | None = None
    rest, ended = "", False
    for chunk in _chunks(file, notes):
        if decoder is None:
            utf16 = chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = codecs.getincrementaldecoder("utf-16" if utf16 else "utf-8-sig")("replace")
            decoder = io.IncrementalNewlineDecoder(text, translate=True)
        *lines, rest = (rest + decoder.decode(chunk)).split("\n")
        if len(rest) > MAX_LINE_CHARACTERS:
            raise UserError(f"a line is longer than {MAX_LINE_CHARACTERS:,} characters")
        ended |= "# EOF" in map(str.strip, lines[-20:])
        yield from lines
    # A last line without its end may have lost digits, and so is not to be believed.
    if decoder and not (ended or notes or rest.strip() == "# EOF"):
        notes.append("there is no `# EOF`, so the recording may be cut short")


def _rows(lines: Iterator[str], spool: Spool) -> Iterator[Row]:
    numbers: dict[str, int | None] = {}
    last_sample = 0
    for line_number, raw in enumerate(lines, 1):
        line = raw.strip(" \t\x1a\ufeff\xa0")
        if not line or line[0] == "#":
            if line_number - last_sample > MAX_LINES_WITHOUT_A_SAMPLE:
                raise UserError(f"{MAX_LINES_WITHOUT_A_SAMPLE:,} lines in a row hold no sample")
            continue
        last_sample = line_number
        try:
            head, value, time = _split(line)
            if head not in numbers:
                if len(numbers) >= 4 * MAX_SERIES or len(head) > 1 << 18:
                    raise UserError(f"line {line_number}: too many series, or too long a name")
                numbers[head] = _identify(head, spool)
        except (ValueError, IndexError):
            raise UserError(
                f"line {line_number} is not `name{{labels}} value time`: {printable(line, 70)!r}. "
                "A recording has a time stamp on every sample, as hwmon export writes it."
            ) from None
        if (number := numbers[head]) is not None:
            yield time, number, value


def _split(line: str) -> tuple[str, float, float]:
    if " # {" in line and line.rpartition(" # {")[0].count('"') % 2 == 0:  # an exemplar
        line = line.rpartition(" # {")[0]
    head, value, stamp = line.rsplit(None, 2)
    time = float(stamp)
    if time > 1e11:  # Prometheus's older text format counts milliseconds
        time /= 1000
    if not 0 <= time < LATEST_TIME:
        raise ValueError
    return head, float(value), time


def _identify(head: str, spool: Spool) -> int | None:
    from prometheus_client.parser import text_string_to_metric_families

    name = head.partition("{")[0].strip()
    if not name.lower().startswith("hwmon_"):
        return None
    if not name.isidentifier():
        raise ValueError
    sample = next(iter(text_string_to_metric_families(f"{head} 0\n"))).samples[0]
    return spool.number(name.lower(), {k.lower(): v for k, v in sample.labels.items()})
