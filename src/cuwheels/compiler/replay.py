"""Repeating an earlier build's compiler calls after an edit, without its build system.

A setup.py that imports torch takes longer than compiling a small file. Where it is not plain that
the calls are all that the edit affects, there is no replay, and the build system runs.
"""

import hashlib
import shlex
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath
from typing import Literal

from pydantic import BaseModel

from cuwheels.files import file_digest
from cuwheels.runners.workspace import Workspace

CODE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hh", ".hpp", ".cuh", ".inl")


class Call(BaseModel):
    """A line of `wrapper/call_log.py`. Its paths are as the build sees them."""

    command: list[str]
    cwd: str
    env: dict[str, str]
    sources: list[str]
    inputs: list[str]
    output: str

    @property
    def script(self) -> str:
        variables = shlex.join(f"{name}={value}" for name, value in self.env.items())
        command = f'"$CUWHEELS_FRONT" {shlex.join(self.command)}'
        return f"cd {shlex.quote(self.cwd)} && env {variables} {command}"


class Recording(BaseModel):
    """How a source tree became a wheel's libraries."""

    format: Literal[1] = 1
    files: dict[str, str]
    """The digest of each source file, as it was last compiled."""
    calls: list[Call]
    outputs: list[str]
    """The files in the source tree that the calls made."""
    libraries: dict[str, str]
    """For each of the wheel's libraries, the file of the source tree that it is a copy of."""
    copied: set[str]
    """The base names of the files that the build wrote, such as its copies of sources."""

    def edited(self, files: dict[str, str]) -> list[str]:
        return [name for name, digest in files.items() if self.files.get(name) != digest]

    def calls_for(self, files: dict[str, str], workspace: Workspace) -> list[Call] | None:
        """The calls that bring the libraries up to date with `files`; None if no calls can."""
        edited, tree = self.edited(files), workspace.host_path("work") / "src"
        inside = workspace.container_path("work") / "src"
        names = {PurePath(name).name for name in edited}
        is_code = all(name.endswith(CODE_SUFFIXES) for name in names)
        if files.keys() != self.files.keys() or not is_code or names & self.copied:
            return None
        paths = {str(inside / name) for name in edited}
        headers = paths - {source for call in self.calls for source in call.sources}
        # A build script that names a header may read it, say for a version.
        scripts = [name for name in files if name.endswith((".py", ".txt", ".cmake", ".sh"))]
        if _is_named({PurePath(path).name for path in headers}, scripts, tree):
            return None
        code = [name for name in files if name.endswith(CODE_SUFFIXES)]
        includes = {f"{name}{end}" for name in names for end in '">'}
        is_included = bool(headers) or _is_named(includes, code, tree)
        return [c for c in self.calls if is_included or c.inputs or paths & {*c.sources}]


def digests_of(tree: Path) -> dict[str, str]:
    return {str(path.relative_to(tree)): file_digest(path) for path in _files(tree)}


def record(
    files: dict[str, str], log: Path, raw: list[Path], workspace: Workspace
) -> Recording | None:
    """None unless the logged calls alone lead from `files` to every library of the one wheel."""
    tree, inside = workspace.host_path("work") / "src", workspace.container_path("work") / "src"
    lines = log.read_bytes().splitlines() if log.exists() else []
    # One that reads no file is a test of the compiler.
    calls = [call for call in map(Call.model_validate_json, lines) if call.sources or call.inputs]
    known = {str(inside / name) for name in files} | {call.output for call in calls}
    if len(raw) != 1 or any({*call.sources, *call.inputs} - known for call in calls):
        return None
    if not all(PurePath(call.output).is_relative_to(inside) for call in calls):
        return None
    made = {name: digest for name, digest in digests_of(tree).items() if digest != files.get(name)}
    outputs = [name for name in made if str(inside / name) in known]
    by_digest = {made[name]: name for name in outputs}
    with zipfile.ZipFile(raw[0]) as wheel:
        binaries = (name for name in wheel.namelist() if wheel.open(name).read(4) == b"\x7fELF")
        digests = {name: _digest_in(wheel, name) for name in binaries}
    if not digests or not set(digests.values()) <= set(by_digest):
        return None
    return Recording(
        files=files,
        calls=calls,
        outputs=outputs,
        libraries={name: by_digest[digest] for name, digest in digests.items()},
        copied={PurePath(name).name for name in made},
    )


def replay(what: str, calls: list[Call], workspace: Workspace) -> None:
    """Compile side by side, as far as the scheduler allows, and then link in order."""
    compiles = [call for call in calls if not call.inputs]
    links = [call for call in calls if call.inputs]
    for jobs, group in [(workspace.env["MAX_JOBS"], compiles), ("1", links)]:
        (workspace.host_path("work") / "calls").write_text("".join(f"{c.script}\0" for c in group))
        workspace.run(what, "xargs", "-0rn1", "-a", "calls", "-P", jobs, "sh", "-c")


def with_new_libraries(raw: Path, recording: Recording, tree: Path, out: Path) -> Path:
    """Copy the earlier wheel into the directory `out`, with the libraries as they are now."""
    out.mkdir()
    with zipfile.ZipFile(raw) as old, zipfile.ZipFile(out / raw.name, "w") as new:
        for member in old.infolist():
            made = recording.libraries.get(member.filename)
            content = (tree / made).read_bytes() if made else old.read(member)
            new.writestr(member, content, zipfile.ZIP_STORED)
    return out / raw.name


def _files(tree: Path) -> Iterator[Path]:
    return (path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())


def _is_named(words: Collection[str], files: list[str], tree: Path) -> bool:
    texts = ((tree / name).read_bytes() for name in files if words)
    return any(word.encode() in text for text in texts for word in words)


def _digest_in(wheel: zipfile.ZipFile, name: str) -> str:
    return hashlib.sha256(wheel.read(name)).hexdigest()
