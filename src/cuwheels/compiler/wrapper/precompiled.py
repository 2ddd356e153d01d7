"""Parsing the headers that many files begin with only once, with gcc's precompiled headers.

gcc does not promise the same object with and without one. So whether a file uses one depends only
on the file and the recipe, and the key says so.
"""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from .host_step import HostCall, HostStep, entered_files
from .protocol import WrapperConfig
from .steps import scheduled

_CXX_SUFFIXES = (".cc", ".cpp", ".cxx")
# It differs for each library of a package, and torch's headers do not use it.
_EXTENSION_NAME = "-DTORCH_EXTENSION_NAME="
_NOT_CODE = re.compile(rb"\n(?:# \d+ .*|[ \t]*)(?=\n)")
_READS_PRECOMPILED = re.compile(rb"\n#pragma GCC pch_preprocess .*")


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
    call = replace(step.call, dependency_options=[])
    options = [option for option in call.options if not option.startswith(_EXTENSION_NAME)]
    shared = replace(call, options=options)
    header = _header_of(step.headers, shared, config)
    code = _code_of(preprocessed)
    start = header.with_suffix(".ii").read_bytes()
    if not (start and code.startswith(start)):
        return None
    _compile_once(header, shared, config)
    # This is quick, since gcc prints one line in place of the precompiled code.
    with_it = _preprocess(replace(call, options=["-include", str(header), *call.options]), config)
    rest = _READS_PRECOMPILED.split(with_it)[-1]
    return header if start + _code_of(rest) == code else None


def _header_of(names: tuple[str, ...], call: HostCall, config: WrapperConfig) -> Path:
    """Write a header that includes these, with its code beside it."""
    text = "".join(f"#include <{name}>\n" for name in names)
    key = repr([text, call.tool, call.options, call.environment, Path.cwd()])
    directory = Path(config.precompiled_dir, hashlib.sha256(key.encode()).hexdigest())
    listing = directory / "files.json"
    with _locked(directory):
        if listing.exists():
            header = _place_for(json.loads(listing.read_text()), directory)
            if header.exists():
                return header
        source = directory / "includes.cpp"
        source.write_text(text)
        preprocessed = _preprocess(replace(call, source=str(source)), config)
        files = entered_files(preprocessed)
        header = _place_for(files, directory)
        header.parent.mkdir(exist_ok=True)
        header.with_suffix(".ii").write_bytes(_code_of(preprocessed))
        header.write_text(text)
        listing.write_text(json.dumps(files))
    return header


def _place_for(files: list[str], directory: Path) -> Path:
    """The header has a place for each content of its files, since a build may write one anew."""
    digest = hashlib.sha256()
    for path in filter(Path.is_file, map(Path, dict.fromkeys(files))):
        digest.update(path.read_bytes())
    return directory / digest.hexdigest() / "precompiled.h"


def _preprocess(call: HostCall, config: WrapperConfig) -> bytes:
    """Nothing, if that fails."""
    command = call.preprocess_command
    outcome = scheduled("preprocess", command, config, env=call.environment, is_trial=True)
    return b"" if outcome.code else outcome.stdout


def _code_of(preprocessed: bytes) -> bytes:
    """Without line markers and empty lines. Each line has its newline before it."""
    return _NOT_CODE.sub(b"", b"\n" + preprocessed).removesuffix(b"\n")


def _compile_once(header: Path, call: HostCall, config: WrapperConfig) -> None:
    """The first file to ask compiles it, and the others wait without holding a core."""
    compiled = header.with_name(f"{header.name}.gch")
    partial = header.with_name("partial")
    with _locked(header.parent):
        if compiled.exists():
            return
        command = [call.tool, *call.options, "-x", "c++-header", str(header), "-o", str(partial)]
        outcome = scheduled("precompile", command, config, env=call.environment, is_trial=True)
        if outcome.code:  # going on without it would make the object depend on luck
            raise ChildProcessError(f"cannot precompile:\n{os.fsdecode(outcome.stderr)}")
        partial.rename(compiled)


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
