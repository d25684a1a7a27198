"""Numbers from a server's log. No line is kept: it may hold a prompt."""

import os
import re
import stat
import subprocess
import threading
from collections.abc import Callable

from hwmon.collectors.health import Failed
from hwmon.collectors.host.command import end_helper, find_tool, tool_environment

CACHE_PATTERN = r"moe-cache:.{0,80}?hits=\s*(?P<hits>\d+)\b.{0,80}?misses=\s*(?P<misses>\d+)"
MAX_LINE_BYTES = 2048
MAX_BYTES_PER_READ = 1 << 20
_DRAFTS = re.compile(r"draft acceptance.{0,30}\(\s*(\d{1,15}) accepted /\s*(\d{1,15}) generated")
_PROMPT = re.compile(r"task (\d{1,15}) \| new prompt,.*(?:task\.n|n_prompt)_tokens = (\d{1,15})")
_CHILD = re.compile(r"\[\s*(\d{1,5})\] ")  # a router leads its children's lines with their ports
MAX_REMEMBERED = 256


class LogFacts:
    def __init__(self, cache_pattern: str = CACHE_PATTERN) -> None:
        self.totals: dict[str, float] = {}
        self.cache_hit_ratio: float | None = None
        self._cache = re.compile(cache_pattern)
        self._lookups: dict[str, tuple[float, float]] = {}  # hits and misses, by child
        self._prompts: dict[int, int] = {}
        self._unfinished: dict[int, bytes] = {}

    def feed(self, data: bytes, stream: int = 0) -> None:
        *lines, rest = (self._unfinished.get(stream, b"") + data).split(b"\n")
        self._unfinished[stream] = rest[:MAX_LINE_BYTES]
        for line in lines:
            self._read_line(line[:MAX_LINE_BYTES].decode(errors="replace"))

    def prompt_tokens(self, task: int | None) -> int | None:
        return None if task is None else self._prompts.get(task)

    def forget_process(self) -> None:
        self._prompts, self._lookups, self.cache_hit_ratio = {}, {}, None

    def _read_line(self, line: str) -> None:
        if match := self._cache.search(line):
            child = _CHILD.match(line)
            fields = {name: _number(text) for name, text in match.groupdict().items()}
            self._read_cache(child[1] if child else "", fields)
        elif match := _DRAFTS.search(line):
            self.totals = self.totals | {
                "accepted": self.totals.get("accepted", 0) + int(match[1]),
                "drafted": self.totals.get("drafted", 0) + int(match[2]),
            }
        elif match := _PROMPT.search(line):
            prompts = [*self._prompts.items(), (int(match[1]), int(match[2]))]
            self._prompts = dict(prompts[-MAX_REMEMBERED:])

    def _read_cache(self, child: str, fields: dict[str, float | None]) -> None:
        hits, misses, percent = (fields.get(name) for name in ("hits", "misses", "percent"))
        if hits is not None and misses is not None:  # totals since start, so take differences
            old_hits, old_misses = self._lookups.get(child, (0, 0))
            restarted = hits < old_hits or misses < old_misses
            hit, missed = (hits, misses) if restarted else (hits - old_hits, misses - old_misses)
            lookups = [*self._lookups.items(), (child, (hits, misses))]
            self._lookups = dict(lookups[-MAX_REMEMBERED:])
            if hit + missed:
                self.cache_hit_ratio = round(hit / (hit + missed), 4)
        elif percent is not None and percent <= 100:
            self.cache_hit_ratio = percent / 100


def _number(text: str | None) -> float | None:
    return float(text) if text and re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", text) else None


def pump(descriptor: int, sink: Callable[[bytes], None], name: str) -> threading.Thread:
    """Drain a pipe into `sink` until its end, then close it."""

    def drain() -> None:
        with open(descriptor, "rb", buffering=0) as pipe:
            while data := pipe.read(1 << 16):
                sink(data)

    thread = threading.Thread(target=drain, name=name, daemon=True)
    thread.start()
    return thread


class FileFollower:
    """Reads what has been added to a file, through rotation and truncation."""

    def __init__(self, path: str, facts: LogFacts) -> None:
        self._path, self._facts = path, facts
        self._inode, self._offset = 0, 0

    def catch_up(self) -> None:
        descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise Failed(f"{self._path} is not a regular file", "Correct the server's `log`.")
            if status.st_ino != self._inode or status.st_size < self._offset:
                self._inode, self._offset = status.st_ino, 0
            start = max(self._offset, status.st_size - MAX_BYTES_PER_READ)
            data = os.pread(descriptor, MAX_BYTES_PER_READ, start)
        finally:
            os.close(descriptor)
        self._offset = start + len(data)
        self._facts.feed(data)

    def close(self) -> None:
        """Nothing is held between reads."""


class JournalFollower:
    def __init__(self, unit: str, facts: LogFacts) -> None:
        self._command = ["--follow", "--lines=0", "--quiet", "--output=cat", f"--unit={unit}"]
        self._facts = facts
        self._process: subprocess.Popen[bytes] | None = None

    def catch_up(self) -> None:
        """Starts journalctl once. It exits at once if this user may not read the journal."""
        if self._process is None:
            self._process = subprocess.Popen(
                [find_tool("journalctl", "systemd"), *self._command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=tool_environment(),
            )
            assert self._process.stdout
            pump(os.dup(self._process.stdout.fileno()), self._facts.feed, "journal")
        self._process.poll()

    def close(self) -> None:
        if self._process:
            end_helper(self._process)
