"""Reading the files in which gcc and nvcc take further arguments."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

MOST_NESTED = 16
_NVCC_OPTION = re.compile(r"(?:--options-file|-optf)(?:=(.*))?")
# Unlike a shell, gcc takes a backslash as an escape inside both kinds of quotes.
_GCC_PIECE = re.compile(r"""'((?:\\.|[^'\\])*)'?|"((?:\\.|[^"\\])*)"?|(\\.|[^\s'"\\])""", re.S)
_GCC_WORD = re.compile(f"(?:{_GCC_PIECE.pattern})+", re.S)
_NVCC_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|\\.|[^\s"\\])+""", re.S)


def expand_gcc(args: list[str], depth: int = 0) -> list[str]:
    """Put each `@file`'s words in its place. One that cannot be read is left for gcc to report."""
    expanded = []
    for word in args:
        text = None
        if word.startswith("@") and depth < MOST_NESTED:
            text = _read(word[1:])
        if text is None:
            expanded.append(word)
        else:
            words = [_gcc_unquoted(match[0]) for match in _GCC_WORD.finditer(text)]
            expanded += expand_gcc(words, depth + 1)
    return expanded


def expand_nvcc(args: list[str], depth: int = 0) -> list[str]:
    """Do the same for `--options-file`. The result is only for reading, and not for nvcc."""
    expanded = []
    for word, name in _with_options_files(args):
        text = _read(name) if name and depth < MOST_NESTED else None
        words = [re.sub(r'\\(.)|"', r"\1", found) for found in _NVCC_WORD.findall(text or "")]
        expanded += [word] if text is None else expand_nvcc(words, depth + 1)
    return expanded


def edit_nvcc(
    args: list[str], edit: Callable[[list[str]], list[str]], scratch: Path, depth: int = 0
) -> list[str]:
    """Apply `edit` to the arguments, and to a copy in `scratch` of each file that it changes."""
    edited = []
    for word, name in _with_options_files(args):
        text = _read(name) if name and depth < MOST_NESTED else None
        words = _NVCC_WORD.findall(text or "")
        if words:
            changed = edit_nvcc(words, edit, scratch, depth + 1)
        else:
            changed = []
        if changed != words:
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
                copy.write(os.fsencode("\n".join(changed)))
            word = f"--options-file={copy.name}"
        edited.append(word)
    return edit(edited)


def _with_options_files(args: list[str]) -> Iterator[tuple[str, str | None]]:
    """Each argument, with the options file that it names."""
    words = iter(args)
    for word in words:
        option = _NVCC_OPTION.fullmatch(word)
        if option:
            for name in (option[1] or next(words, "")).split(","):
                yield f"--options-file={name}", name.strip('"')
        else:
            yield word, None


def _read(name: str) -> str | None:
    if not Path(name).is_file():  # a pipe would be used up before the tool could read it
        return None
    try:
        return os.fsdecode(Path(name).read_bytes())
    except OSError:
        return None


def _gcc_unquoted(word: str) -> str:
    joined = "".join("".join(pieces) for pieces in _GCC_PIECE.findall(word))
    return re.sub(r"\\(.)", r"\1", joined, flags=re.S)
