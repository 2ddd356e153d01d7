"""The lines of a log that may matter, however it was saved and whatever its size."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

import webencodings

BLOCK = 2**22
LONGEST_LINE = 2000
_ESCAPES = re.compile(r"(\x1b|␛|\^\[)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)|\x1b\(B")
# What CI services, Docker, torchrun, pip and uv put in front of a line.
_PREFIX = re.compile(
    r"""(?x)^(
        (?:[^\t]*\t[^\t]*\t)? \ufeff? \[?\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:[\d.,]+Z?\]? (\ \d\d[OE]\+?)?
        | \[\d\d:\d\d:\d\d[\d.]*\] | \#\d+\ \d+\.\d+ | \[rank\d+\]: | \#\#\[error\]
        | [\s│├╰─▶\u00d7]+
    )*"""
)
# Curly quotes, also as the bytes that Windows writes for them.
_LOOKALIKES = {
    "'": re.compile(r"[\u2018\u2019]|\\x9[12]"),
    '"': re.compile(r"[\u201c\u201d]|\\x9[34]"),
}


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    following: str
    """The next few lines, as one."""


def lines_with(hints: Iterable[str], log: IO[bytes]) -> Iterator[Line]:
    """Yield those that hold one of `hints` in any case. Searching whole blocks keeps it quick."""
    number, wanted = 1, [hint.encode() for hint in hints]
    for block in _blocks(log):
        lowered, starts = block.lower(), set()
        for hint in wanted:
            at = lowered.find(hint)
            while at >= 0:
                starts.add(lowered.rfind(b"\n", 0, at) + 1)
                at = lowered.find(hint, lowered.index(b"\n", at))
        counted = 0
        for start in sorted(starts):
            number, counted = number + block.count(b"\n", counted, start), start
            end = block.index(b"\n", start)
            text = _cleaned(block[start:end])
            following = []
            if text.endswith(":"):
                following = block[end + 1 : end + LONGEST_LINE].split(b"\n")[:3]
            yield Line(number, text, " ".join(map(_cleaned, following)).strip())
        number += block.count(b"\n", counted)


def _cleaned(raw: bytes) -> str:
    """A progress bar redraws itself after a carriage return."""
    last = raw.rstrip(b"\r").rpartition(b"\r")[2]
    if len(last) > LONGEST_LINE:  # an error stands at one end of a long command or path
        last = last[: LONGEST_LINE // 2] + b" ... " + last[-LONGEST_LINE // 2 :]
    text = last.decode(errors="replace")
    for plain, fancy in _LOOKALIKES.items():
        text = fancy.sub(plain, text)
    return _PREFIX.sub("", text).rstrip()


def _blocks(log: IO[bytes]) -> Iterator[bytes]:
    """Yield the log in UTF-8 with no control codes, each block ending with a newline."""
    rest, raw = "", iter(lambda: log.read(BLOCK), b"")
    for decoded in webencodings.iter_decode(raw, "utf-8", errors="backslashreplace")[0]:
        # No-break spaces come with text that was copied from a web page.
        text = rest + decoded.replace("\0", "").replace("\xa0", " ").replace("\\xa0", " ")
        text, newline, rest = (text if "\n" in text else text.replace("\r", "\n")).rpartition("\n")
        rest = rest[-BLOCK:]
        yield _without_escapes(text + newline).encode()
    yield _without_escapes(rest + "\n").encode()


def _without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text) if any(sign in text for sign in ("\x1b", "␛", "^[")) else text
