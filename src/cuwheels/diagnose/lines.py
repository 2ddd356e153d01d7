"""The lines of a log that may matter, however it was saved and whatever its size."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

BLOCK = 2**22
LONGEST_LINE = 2000
_ESCAPES = re.compile(r"(\x1b|␛|\^\[)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)|\x1b\(B")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
# What CI services, Docker, torchrun, pip and uv put in front of a line.
_PREFIX = re.compile(
    r"""(?x)^(
        (?:[^\t]*\t[^\t]*\t)? \ufeff? \[?\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:[\d.,]+Z?\]? (\ \d\d[OE]\+?)?
        | \[\d\d:\d\d:\d\d[\d.]*\] | \#\d+\ \d+\.\d+ | \[rank\d+\]: | \#\#\[error\]
        | [\s│├╰─▶\u00d7]+
    )*"""
)


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    following: str
    """The next few lines, as one."""


def lines_with(hints: Iterable[str], log: IO[bytes]) -> Iterator[Line]:
    """Those that hold one of `hints` in any case. Searching whole blocks is what keeps it quick."""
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
            following = block[end + 1 : end + LONGEST_LINE].split(b"\n")[:3] * text.endswith(":")
            yield Line(number, text, " ".join(map(_cleaned, following)).strip())
        number += block.count(b"\n", counted)


def _cleaned(raw: bytes) -> str:
    """A progress bar redraws itself after a carriage return."""
    last = raw.rstrip(b"\r").rpartition(b"\r")[2]
    if len(last) > LONGEST_LINE:  # an error stands at one end of a long command or path
        last = last[: LONGEST_LINE // 2] + b" ... " + last[-LONGEST_LINE // 2 :]
    return _PREFIX.sub("", last.decode(errors="replace").translate(_QUOTES)).rstrip()


def _blocks(log: IO[bytes]) -> Iterator[bytes]:
    """In UTF-8 with no colour codes, each ending with a newline."""
    raw, rest = log.read(BLOCK), ""
    decoder = codecs.getincrementaldecoder(_encoding(raw))(errors="cuwheels-windows")
    while raw:
        text = rest + decoder.decode(raw).replace("\xa0", " ")  # as copied from a web page
        text, newline, rest = (text if "\n" in text else text.replace("\r", "\n")).rpartition("\n")
        rest = rest[-BLOCK:]
        yield _without_escapes(text + newline).encode()
        raw = log.read(BLOCK)
    yield _without_escapes(rest + "\n").encode()


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error("cuwheels-windows", _as_windows_text)


def _without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text) if any(sign in text for sign in ("\x1b", "␛", "^[")) else text


def _encoding(start: bytes) -> str:
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    even, odd = start[:400:2], start[1:400:2]
    if even.count(0) * 2 > len(even) > odd.count(0) * 2:
        return "utf-16-be"
    return "utf-16-le" if odd.count(0) * 2 > len(odd) > even.count(0) * 2 else "utf-8-sig"
