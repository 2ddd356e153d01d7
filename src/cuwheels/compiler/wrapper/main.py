"""What a wrapper does in place of its tool."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from . import flags
from .cuda_step import CUT_SHORT, CudaStep, has_cut_its_cubin_short, parse_cuda_step
from .host_step import HostCall, HostStep, host_step, parse_host_call
from .protocol import Connection, Files, WrapperConfig
from .response_files import expand_gcc, expand_nvcc
from .watch import ToolResult, run_watched

# These tell the tools that nvcc starts which file they are working on, and what it is for.
SOURCE_VARIABLE = "CUWHEELS_SOURCE"
TEST_VARIABLE = "CUWHEELS_COMPILER_TEST"


def run_tool(command: list[str], config: WrapperConfig) -> int:
    """Return the tool's exit code, or minus the signal that killed it."""
    tool, *args = command
    name = Path(tool).name.removesuffix(".real").rpartition("-")[2]
    if config.cxx_standard:
        args = flags.with_standard(args, config.cxx_standard)
    try:
        if name == "nvcc":
            return _nvcc(tool, args, config)
        if name in ("gcc", "g++"):
            return _host_compiler(tool, args, config)
        return _cuda_tool(name, tool, args, config)
    except (ConnectionError, FileNotFoundError) as error:
        return _refuse(f"{name} was stopped: {error}")


def warm_up(config: WrapperConfig) -> None:
    """Read a usual call once, so that every fork finds its patterns compiled."""
    args = ["-c", "-O2", "-MD", "-x", "c", __file__, "-o", os.devnull]
    flags.host_arguments(args, config)
    flags.native_option(args)
    flags.nvcc_arguments(args, config, Path())
    parse_host_call("gcc", args)
    HostStep(HostCall("gcc", args, [], __file__, ""), "", [__file__], Path()).identity()


def _nvcc(tool: str, args: list[str], config: WrapperConfig) -> int:
    """Run the real nvcc. It only waits for other tools, so it needs no core."""
    before = shlex.split(os.environ.pop("NVCC_PREPEND_FLAGS", ""))
    after = shlex.split(os.environ.pop("NVCC_APPEND_FLAGS", ""))
    args = [*before, *args, *after]
    expanded = expand_nvcc(args)
    _describe_call(flags.source_of(expanded), expanded)
    source = None
    if config.is_partial:
        source = flags.package_source(expanded)
    if source and not _is_taken(source, expanded, config, is_cuda=True):
        return _write_empty_object("gcc", expanded)
    scratch = Path(tempfile.gettempdir(), flags.scratch_name(args))
    scratch.mkdir(exist_ok=True)
    try:
        code = subprocess.call(
            [tool, *flags.nvcc_arguments(args, config, scratch)], close_fds=False
        )
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return _reported(source, code, config)


def _cuda_tool(name: str, tool: str, args: list[str], config: WrapperConfig) -> int:
    libdevice = os.environ.get("NVVMIR_LIBRARY_DIR", config.libdevice_dir)
    is_known = Path(libdevice).resolve() == Path(config.libdevice_dir).resolve()
    step = parse_cuda_step(name, args) if is_known else None
    env = step.environment if step else None
    return _replay(_scheduled(name, [tool, *args], config, step, env))


def _host_compiler(tool: str, args: list[str], config: WrapperConfig) -> int:
    expanded = expand_gcc(args)
    if config.moved_dirs:
        expanded = flags.with_moved_dirs(expanded, config)
        args = expanded
    native = flags.native_option(expanded)
    if native:
        return _refuse(
            f"error: {native} builds for this machine's own processor, so the wheel "
            "would differ between machines and crash on some. Patch the package to leave it out."
        )
    command = [tool, *flags.host_arguments(args, config), *config.host_flags]
    source = None
    if SOURCE_VARIABLE not in os.environ:  # else nvcc has started it
        if config.is_partial:
            source = flags.package_source(expanded)
        _describe_call(flags.source_of(expanded) or flags.value_of(expanded, "-o"), expanded)
        if "-" in args or not os.environ[SOURCE_VARIABLE]:  # a question such as --version
            return subprocess.call(command, close_fds=False)
    if flags.names_a_stream(expanded):  # it can be read only once, so neither keyed nor retried
        return _reported(source, subprocess.call(command, close_fds=False), config)
    if source and not _is_taken(source, expanded, config, is_cuda=False):
        return _write_empty_object(tool, expanded)
    option = flags.newer_processor(expanded, config)
    if option and "-c" in expanded:
        _tell(config, "processor", option=option, source=Path(os.environ[SOURCE_VARIABLE]).name)
    call = parse_host_call(tool, [*expanded, *config.host_flags])
    if call:
        return _reported(source, _replay(_compile_object(call, config)), config)
    if config.is_partial and flags.is_link(expanded) and not flags.is_compiler_test(expanded):
        return _link_partly(command, config)
    return _reported(source, _replay(_scheduled(_step_name(expanded), command, config)), config)


def _step_name(args: list[str]) -> str:
    if "-E" in args:
        return "preprocess"
    return "host" if "-c" in args else "link"


def _describe_call(file: str | None, args: list[str]) -> None:
    os.environ[SOURCE_VARIABLE] = file or ""
    if flags.is_compiler_test(args):
        os.environ[TEST_VARIABLE] = "1"


def _is_taken(source: str, args: list[str], config: WrapperConfig, is_cuda: bool) -> bool:
    output = str(Path(flags.value_of(args, "-o", "--output-file") or "").absolute())
    if is_cuda:
        targets = flags.targets_of(config.gencode or args)
    else:
        targets = []
    file = {"source": source, "output": output, "is_cuda": is_cuda, "targets": targets}
    return bool(_tell(config, "file", file=file)["is_taken"])


def _write_empty_object(gcc: str, args: list[str]) -> int:
    output = str(flags.value_of(args, "-o", "--output-file"))
    return subprocess.call([gcc, "-x", "c", "-c", os.devnull, "-o", output])


def _link_partly(command: list[str], config: WrapperConfig) -> int:
    """Link. If that fails while files are left out, test the options and libraries alone."""
    outcome = _scheduled("link", command, config)
    if outcome.code and _tell(config, "link")["lacks_files"]:
        tool, *args = command
        rest = [word for word in expand_gcc(args) if not word.endswith(".o")]
        empty = ["-Wl,--noinhibit-exec", "-w", "-x", "c", os.devnull]  # C++ options would warn
        outcome = _scheduled("link", [tool, *rest, *empty], config)
    if outcome.code:
        _tell(config, "failed", source=os.environ[SOURCE_VARIABLE])
    return _replay(outcome)


def _reported(source: str | None, code: int, config: WrapperConfig) -> int:
    if source:
        _tell(config, "failed" if code else "compiled", source=source)
    return code


def _compile_object(call: HostCall, config: WrapperConfig) -> ToolResult:
    """Preprocess for the key, then compile. If the first fails, gcc reports why as usual."""
    with tempfile.TemporaryDirectory() as scratch:
        step = None
        env = call.environment
        if config.use_cache:
            text = _scheduled("preprocess", call.preprocess_command, config, env=env, is_trial=True)
            if not text.code:
                step = host_step(call, text.stdout, Path(scratch, "read"))
            del text  # it can be large, and this process may now wait for long
        return _scheduled("host", step.command if step else call.command, config, step, env)


def _scheduled(
    name: str,
    command: list[str],
    config: WrapperConfig,
    step: CudaStep | HostStep | None = None,
    env: dict[str, str] | None = None,
    is_trial: bool = False,
) -> ToolResult:
    """Take the result from the cache, or run the command when the scheduler allows it."""
    server = _connect(config)
    identity = step and step.identity()
    server.send(
        "request",
        tool=name,
        path=os.environ.get(SOURCE_VARIABLE, ""),
        target=flags.value_of(command, "-arch") or "",
        identity=identity,
        is_compiler_test=TEST_VARIABLE in os.environ,
    )
    reply = server.receive()
    if isinstance(step, CudaStep) and reply["kind"] == "inputs":  # for another machine to run it
        inputs = {role: path.read_bytes() for role, path in step.inputs.items()}
        server.send("inputs", inputs, names=step.names())
        reply = server.receive()
    if step and reply["kind"] == "cached":
        step.restore(reply["files"])
        return ToolResult(0, reply["files"]["stdout"], reply["files"]["stderr"])
    while True:
        outcome = run_watched(command, server, env, is_trial)
        if outcome.code == 0 and has_cut_its_cubin_short(name, command):
            outcome = replace(outcome, code=1, stderr=CUT_SHORT)
        server.send(
            "finished",
            _result(step, identity, outcome) if step and outcome.code == 0 else None,
            succeeded=outcome.code == 0,
            killed=outcome.killed,
            peak_memory=outcome.peak_memory,
            cpu_seconds=outcome.cpu_seconds,
        )
        reply = server.receive()
        if reply["kind"] != "run":
            return replace(outcome, stderr=outcome.stderr + reply["text"].encode())


def _result(step: CudaStep | HostStep, identity: object, outcome: ToolResult) -> Files | None:
    """The files to cache; None if an input changed while the tool ran, or an output is missing."""
    with suppress(FileNotFoundError):
        files = step.collect() if step.identity() == identity else None
        if files:
            return {**files, "stdout": outcome.stdout, "stderr": outcome.stderr}
    return None


def _tell(config: WrapperConfig, kind: str, **fields: object) -> dict[str, object]:
    """Send the server a fact and wait for its answer, since the build may end with this call."""
    server = _connect(config)
    server.send(kind, None, **fields)
    return server.receive()


def _connect(config: WrapperConfig) -> Connection:
    connected = socket.socket(socket.AF_UNIX)
    connected.connect(config.socket)
    return Connection(connected)


def _refuse(message: str) -> int:
    return _replay(ToolResult(1, b"", os.fsencode(f"cuwheels: {message}\n")))


def _replay(outcome: ToolResult) -> int:
    for stream, content in ((sys.stdout, outcome.stdout), (sys.stderr, outcome.stderr)):
        stream.buffer.write(content)
        stream.flush()
    return outcome.code
