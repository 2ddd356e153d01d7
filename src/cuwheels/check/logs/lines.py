"""The lines of a log that may matter, however it was saved and whatever its size."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO

import webencodings
from ahocorasick_rs import BytesAhoCorasick, Implementation

BLOCK = 2**22
LONGEST_LINE = 2000
CONTEXT_BYTES = 2**16
CONTEXT_LINES = 40
_ESCAPES = re.compile(r"(\x1b|␛|\^\[)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)|\x1b\(B")
_LEVEL = "(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)"
_TIME = r"\d\d:\d\d:\d\d[\d.,]*"
# What launchers, loggers, CI services and installers put in front of a line, in any order.
_PREFIX = re.compile(
    rf"""(?x)(?:
        [\s│┃├╰─▶❱\u00d7\ufeff]+ | >(?=\s|$) | \|(?=\s) | \#\#\[error\]    # boxes and quoting
        | cause:(?=\ )                                                     # uv
        | (?:[^\t]{{0,99}}\t[^\t]{{0,99}}\t\ufeff?)? \d{{4}}[-/]\d\d[-/]\d\d[T\ ]{_TIME}
            (?:Z|[+-]\d\d:?\d\d)? (?:\ \d\d[OE]\+?|\ std(?:out|err)\ [FP]|\ -(?:\ [\w.]+\ -)?)?
            (?:\ +\|?\ *{_LEVEL}\b\ *[-|:]?)?
        | {_TIME}(?=\s) | [A-Z][a-z]{{2}}\ +\d+\ {_TIME}\ \S+\ \S+:        # time stamps, syslog
        | \#\d+\ \d+\.\d+(?=\s) | \d+\.\d+(?=\s) | \d+>                    # Docker, MSBuild
        | \[(?!Errno|WinError|\d+/\d+\])[^][]{{0,200}}\](?:<std\w+>)?:?    # [rank0]: [file.py:1]
        | \([^()]{{0,80}}pid=\d+[^()]{{0,80}}\)                            # vLLM, Ray
        | {_LEVEL}\ \d\d-\d\d\ {_TIME}(?:\ [\w.]+:\d+\])?                  # vLLM's logger
        | [IWEF]\d{{4}}\ {_TIME}\ +\d+\ \S+:\d+\]                          # glog
        | {_LEVEL}(?::\ {{3,}}|\ {{2,}}|:(?=[a-z][\w.]*:\S)[\w.]+:) | E\ {{3}}  # logging, pytest
        | [A-Za-z][\w.-]{{0,60}}\ +\|(?=\s)                                # Docker Compose
        | (?!collect2|cc1|python)(?:[a-z][a-z-]{{0,30}})?\d[\d.]*:(?=\ )   # srun, pdsh
    )*"""
)
_WARNING_LEVEL = re.compile(r"\bWARN(ING)?\b|(^|[\s:])W\d{4} |\[W[\d :]")
_ERROR_LEVEL = re.compile(r"\b(ERROR|CRITICAL)\b|(^|[\s:])[EF]\d{4} |\[E[\d :]|#\[error")
# Curly quotes, also as the bytes that Windows writes for them.
_LOOKALIKES = {
    "'": re.compile(r"[\u2018\u2019]|\\x9[12]"),
    '"': re.compile(r"[\u201c\u201d]|\\x9[34]"),
}


class Line:
    """A line without its prefixes. The lines around it are cleaned only if they are asked for."""

    def __init__(self, number: int, block: bytes, start: int, end: int) -> None:
        self.number = number
        self._block = block
        self._start = start
        self._end = end
        self.prefix, self.text = _split(block[start:end])

    @property
    def has_warning_level(self) -> bool:
        return bool(self.prefix and _WARNING_LEVEL.search(self.prefix))

    @property
    def has_error_level(self) -> bool:
        return bool(self.prefix and _ERROR_LEVEL.search(self.prefix))

    def detached(self) -> "Line":
        """A copy that keeps only its surroundings in memory, and not the whole block."""
        cut = max(0, self._start - CONTEXT_BYTES)
        block = self._block[cut : self._end + CONTEXT_BYTES]
        return Line(self.number, block, self._start - cut, self._end - cut)

    def preceding(self) -> Iterator[str]:
        """The lines before it, the nearest first."""
        end = self._start - 1
        limit = max(0, self._start - CONTEXT_BYTES)
        while end >= limit:
            start = self._block.rfind(b"\n", limit, end)
            yield _split(self._block[max(start + 1, limit) : end])[1]
            end = start

    def following(self) -> Iterator[str]:
        start = self._end + 1
        limit = self._end + CONTEXT_BYTES
        while (end := self._block.find(b"\n", start, limit)) >= 0:
            yield _split(self._block[start:end])[1]
            start = end + 1

    @cached_property
    def before(self) -> str:
        """The line and those that lead up to it, joined, so that wrapping does not matter."""
        near = zip(range(CONTEXT_LINES), self.preceding(), strict=False)
        return " ".join(filter(None, [*reversed([text for _, text in near]), self.text]))

    @cached_property
    def around(self) -> str:
        near = zip(range(CONTEXT_LINES), self.following(), strict=False)
        return " ".join(filter(None, [self.before, *(text for _, text in near)]))


class Hints:
    """Finds many short texts at once, in any case."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        wanted = [text.encode() for text in texts]
        self._automaton = BytesAhoCorasick(wanted, implementation=Implementation.DFA)

    def positions(self, content: bytes) -> list[tuple[int, int, int]]:
        """Each hit's index in `texts`, start and end, in the order of their ends."""
        # Every compiler command of a build may have this flag.
        lowered = content.lower().replace(b"-werror", b"-w_____")
        return self._automaton.find_matches_as_indexes(lowered, overlapping=True)

    def found_in(self, text: str) -> set[str]:
        return {self.texts[index] for index, _, _ in self.positions(text.encode())}


def lines_with(hints: Hints, log: IO[bytes]) -> Iterator[tuple[Line, set[str]]]:
    """Yield the lines that hold hints, each with its own. Searching whole blocks keeps it quick."""
    number = 1
    for block, first, last in _windows(log):
        found: dict[int, set[str]] = {}
        end = -1
        for index, at, _ in hints.positions(block[first:last]):
            if first + at > end:
                on_line = found.setdefault(block.rfind(b"\n", 0, first + at) + 1, set())
                end = block.index(b"\n", first + at)
            on_line.add(hints.texts[index])
        counted = first
        for start, on_line in found.items():
            number += block.count(b"\n", counted, start)
            counted = start
            yield Line(number, block, start, block.index(b"\n", start)), on_line
        number += block.count(b"\n", counted, last)


def _split(raw: bytes) -> tuple[str, str]:
    """A line's prefixes and its text. A progress bar redraws itself after a carriage return."""
    last = raw.rstrip(b"\r").rpartition(b"\r")[2]
    if len(last) > LONGEST_LINE:  # an error stands at one end of a long command or path
        last = last[: LONGEST_LINE // 2] + b" ... " + last[-LONGEST_LINE // 2 :]
    text = last.decode(errors="replace")
    if not text.isascii() or "\\x9" in text:
        for plain, fancy in _LOOKALIKES.items():
            text = fancy.sub(plain, text)
    prefix = _PREFIX.match(text)
    assert prefix
    return prefix[0], text[prefix.end() :].rstrip(" \t│┃")


def _windows(log: IO[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """Yield whole lines, and the span of them to search. The rest is there as context."""
    window = b""
    first = 0
    for block in _blocks(log):
        window += block
        last = window.rfind(b"\n", first, max(0, len(window) - CONTEXT_BYTES)) + 1
        if last:
            yield window, first, last
            window = window[max(0, last - CONTEXT_BYTES) :]
            first = min(last, CONTEXT_BYTES)
    yield window, first, len(window)


def _blocks(log: IO[bytes]) -> Iterator[bytes]:
    """Yield the log in UTF-8 with no control codes, each block ending with a newline."""
    rest = ""
    raw = iter(lambda: log.read(BLOCK), b"")
    for decoded in webencodings.iter_decode(raw, "utf-8", errors="backslashreplace")[0]:
        # No-break spaces come with text that was copied from a web page.
        text = rest + decoded.replace("\0", "").replace("\xa0", " ").replace("\\xa0", " ")
        if "\n" not in text:
            text = text.replace("\r", "\n")
        text, newline, rest = text.rpartition("\n")
        rest = rest[-BLOCK:]
        yield _without_escapes(text + newline).encode()
    yield _without_escapes(rest + "\n").encode()


def _without_escapes(text: str) -> str:
    if not any(sign in text for sign in ("\x1b", "␛", "^[")):
        return text
    return _ESCAPES.sub("", text)
