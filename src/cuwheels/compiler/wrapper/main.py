"""What a wrapper does in place of one of a stack's tools, in a build."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import flags
from .cuda_step import parse_cuda_step
from .host_compile import compile_object
from .host_step import HostCall, HostStep, parse_host_call
from .protocol import WrapperConfig
from .response_files import expand_gcc, expand_nvcc
from .steps import SOURCE_VARIABLE, describe_call, refuse, replay, scheduled, tell


def run_tool(command: list[str], config: WrapperConfig) -> int:
    """Return the tool's exit code, or minus the signal that killed it."""
    tool, *args = command
    name = Path(tool).name.removesuffix(".real").rpartition("-")[2]
    if config.cxx_standard:
        args = flags.with_standard(args, config.cxx_standard)
    if name == "nvcc":
        return _nvcc(tool, args, config)
    if name in ("gcc", "g++"):
        return _host_compiler(tool, args, config)
    return _cuda_tool(name, tool, args, config)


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
    describe_call(flags.source_of(expanded), expanded)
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
    return replay(scheduled(name, [tool, *args], config, step, env))


def _host_compiler(tool: str, args: list[str], config: WrapperConfig) -> int:
    expanded = expand_gcc(args)
    if config.moved_dirs:
        expanded = flags.with_moved_dirs(expanded, config)
        args = expanded
    native = flags.native_option(expanded)
    if native:
        return refuse(
            f"error: {native} builds for this machine's own processor, so the wheel "
            "would differ between machines and crash on some. Patch the package to leave it out."
        )
    command = [tool, *flags.host_arguments(args, config), *config.host_flags]
    source = None
    if SOURCE_VARIABLE not in os.environ:  # else nvcc has started it
        if config.is_partial:
            source = flags.package_source(expanded)
        describe_call(flags.source_of(expanded) or flags.value_of(expanded, "-o"), expanded)
        if "-" in args or not os.environ[SOURCE_VARIABLE]:  # a question such as --version
            return subprocess.call(command, close_fds=False)
    if flags.names_a_stream(expanded):  # it can be read only once, so neither keyed nor retried
        return _reported(source, subprocess.call(command, close_fds=False), config)
    if source and not _is_taken(source, expanded, config, is_cuda=False):
        return _write_empty_object(tool, expanded)
    option = flags.newer_processor(expanded, config)
    if option and "-c" in expanded:
        tell(config, "processor", option=option, source=Path(os.environ[SOURCE_VARIABLE]).name)
    call = parse_host_call(tool, [*expanded, *config.host_flags])
    if call:
        return _reported(source, replay(compile_object(call, config)), config)
    if config.is_partial and flags.is_link(expanded) and not flags.is_compiler_test(expanded):
        return _link_partly(command, config)
    return _reported(source, replay(scheduled(flags.step_name(expanded), command, config)), config)


def _is_taken(source: str, args: list[str], config: WrapperConfig, is_cuda: bool) -> bool:
    output = str(Path(flags.value_of(args, "-o", "--output-file") or "").absolute())
    if is_cuda:
        targets = flags.targets_of(config.gencode or args)
    else:
        targets = []
    file = {"source": source, "output": output, "is_cuda": is_cuda, "targets": targets}
    return bool(tell(config, "file", file=file)["is_taken"])


def _write_empty_object(gcc: str, args: list[str]) -> int:
    output = str(flags.value_of(args, "-o", "--output-file"))
    return subprocess.call([gcc, "-x", "c", "-c", os.devnull, "-o", output])


def _link_partly(command: list[str], config: WrapperConfig) -> int:
    """Link. If that fails while files are left out, test the options and libraries alone."""
    outcome = scheduled("link", command, config)
    if outcome.code and tell(config, "link")["lacks_files"]:
        tool, *args = command
        rest = [word for word in expand_gcc(args) if not word.endswith(".o")]
        empty = ["-Wl,--noinhibit-exec", "-w", "-x", "c", os.devnull]  # C++ options would warn
        outcome = scheduled("link", [tool, *rest, *empty], config)
    if outcome.code:
        tell(config, "failed", source=os.environ[SOURCE_VARIABLE])
    return replay(outcome)


def _reported(source: str | None, code: int, config: WrapperConfig) -> int:
    if source:
        tell(config, "failed" if code else "compiled", source=source)
    return code
