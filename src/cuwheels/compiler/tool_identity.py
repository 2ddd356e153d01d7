"""Identifying a user's own compilers by the contents of their files."""

import os
import re
import shutil
import subprocess
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.util import file_digest, file_state, json_digest

# Their steps are known to read and write only the files that their commands name.
KNOWN_TOOLKITS = ("12", "13")
# Every program loads these, so keying them would keep two machines from sharing any result.
_GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so")
Environment = dict[str, str]


@dataclass(frozen=True)
class Tool:
    name: str
    """A tool of nvcc's, nvcc itself, or "host"."""
    program: str
    environment: Environment


class ToolIdentifier:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._lock = threading.Lock()
        self._files: dict[str, list[Path]] = {}
        self._digests: dict[str, str] = {}

    def identify(self, tool: Tool) -> tuple[str | None, list[str]]:
        """Return its digest and its files. It has no digest if it is not understood."""
        with self._lock:
            question = json_digest([repr(tool), file_state(Path(tool.program))])
            if question not in self._files:
                self._files[question] = _files_of(tool)
            files = self._files[question]
            digests = list(map(self._digest, files))
        return json_digest(digests) if files else None, list(map(str, files))

    def _digest(self, path: Path) -> str:
        question = json_digest(["digest", str(path), file_state(path)])
        if question not in self._digests:
            read = partial(file_digest, path)
            self._digests[question] = self._cache.remembered(question, str, read)
        return self._digests[question]


def nvcc_release(nvcc: str | Path) -> str | None:
    """Such as "13.0"; None if it does not run."""
    found = re.search(r"release (\d+\.\d+)", _answer([nvcc, "--version"], dict(os.environ)))
    return found[1] if found else None


def _files_of(tool: Tool) -> list[Path]:
    program = Path(tool.program)
    programs = [program]
    data = []
    if tool.name == "nvcc":
        if (nvcc_release(program) or "").partition(".")[0] not in KNOWN_TOOLKITS:
            return []
        data = [program.resolve().with_name("nvcc.profile")]
    elif tool.name == "cicc":
        directory = tool.environment.get("NVVMIR_LIBRARY_DIR")
        if not directory:
            return []
        data = sorted(Path(directory).glob("*.bc"))
    elif tool.name == "host":
        if not _is_gcc(tool):
            return []
        programs += _programs_of_gcc(tool)
        data = [Path(_answer([program, "-print-file-name=specs"], tool.environment).strip())]
    data = [path for path in data if path.is_absolute() and path.is_file()]
    return [*programs, *data, *_libraries_of(programs, tool.environment)]


def _is_gcc(tool: Tool) -> bool:
    """Not clang, and not a program that passes its call on to gcc, perhaps with other flags."""
    answer = _answer([tool.program, "-v"], tool.environment)
    return "\ngcc version " in answer and f"\nCOLLECT_GCC={tool.program}\n" in answer


def _programs_of_gcc(tool: Tool) -> list[Path]:
    programs = []
    for name in ("cc1", "cc1plus", "as"):
        named = _answer([tool.program, f"-print-prog-name={name}"], tool.environment).strip()
        found = shutil.which(named, path=tool.environment.get("PATH"))
        if found:
            programs.append(Path(found))
    return programs


def _libraries_of(programs: list[Path], environment: Environment) -> list[Path]:
    """Most of an assembler may be in a shared library."""
    listed = _answer([shutil.which("ldd") or "ldd", *programs], environment)
    paths = dict.fromkeys(map(Path, re.findall(r"=> (/.*) \(0x", listed)))
    return [path for path in paths if not _GLIBC.match(path.name)]


def _answer(command: list[str | Path], environment: Environment) -> str:
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError:
        return ""
    return os.fsdecode(done.stdout + done.stderr)
