"""Parsing the headers that many files begin with only once, with gcc's precompiled headers.

gcc does not promise the same object with and without one. So whether a file uses one depends only
on the file and the recipe, and the key says so.
"""

import fcntl
import hashlib
import os
import re
from dataclasses import replace
from pathlib import Path

from .host_step import HostCall, HostStep, entered_files
from .protocol import WrapperConfig
from .steps import scheduled

_CXX_SUFFIXES = (".cc", ".cpp", ".cxx")
# It differs for each library of a package, and torch's headers do not use it.
_EXTENSION_NAME = "-DTORCH_EXTENSION_NAME="
_NOT_CODE = re.compile(rb"\n(?:# \d+ .*|[ \t]*)(?=\n)")


def headers_for(step: HostStep, config: WrapperConfig) -> tuple[str, ...]:
    """The first of the recipe's lists of headers that the file includes, in that order."""
    call = step.call
    if not call.source.endswith(_CXX_SUFFIXES) or call.is_from_nvcc or call.has_debug_information:
        return ()
    for headers in config.precompiled_headers:
        files = iter(step.files)
        if all(any(file.endswith(f"/{header}") for file in files) for header in headers):
            return tuple(headers)
    return ()


def precompiled_for(step: HostStep, preprocessed: bytes, config: WrapperConfig) -> Path | None:
    """A header to put first, if that leaves the file's code as it is. It is compiled only once."""
    call = step.call
    text = "".join(f"#include <{name}>\n" for name in step.headers).encode()
    directory = Path(config.precompiled_dir)
    plain = _written(directory / f"{hashlib.sha256(text).hexdigest()}.h", text)
    trial = replace(call, options=["-include", str(plain), *call.options], dependency_options=[])
    with_it = scheduled(
        "preprocess", trial.preprocess_command, config, None, call.environment, True
    )
    if with_it.code or _NOT_CODE.sub(b"", with_it.stdout) != _NOT_CODE.sub(b"", preprocessed):
        return None
    options = [option for option in call.options if not option.startswith(_EXTENSION_NAME)]
    # The files count too, since a build may write one of them anew.
    digest = hashlib.sha256(repr([call.tool, options, call.environment, Path.cwd()]).encode())
    start_of_source = os.fsencode(f'\n# 1 "{call.source}"\n')
    for name in entered_files(with_it.stdout.partition(start_of_source)[0]):
        digest.update(Path(name).read_bytes())
    header = _written(directory / digest.hexdigest() / "precompiled.h", text)
    _compile_once(header, replace(call, options=options), config)
    return header


def _written(path: Path, text: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not path.stat().st_size:
            file.write(text)
    return path


def _compile_once(header: Path, call: HostCall, config: WrapperConfig) -> None:
    """The first file to ask compiles it, and the others wait without holding a core."""
    compiled = header.with_name(f"{header.name}.gch")
    partial = header.with_name("partial")
    with header.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if compiled.exists():
            return
        command = [call.tool, *call.options, "-x", "c++-header", str(header), "-o", str(partial)]
        outcome = scheduled("precompile", command, config, env=call.environment, is_trial=True)
        if outcome.code:  # going on without it would make the object depend on luck
            raise ChildProcessError(f"cannot precompile:\n{os.fsdecode(outcome.stderr)}")
        partial.rename(compiled)
