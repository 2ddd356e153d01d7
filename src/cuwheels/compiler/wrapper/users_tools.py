"""What a wrapper does in place of one of the user's own tools, under `cuwheels run`.

No flag is changed, but for the one that gives nvcc's scratch files fixed names.
"""

import os
import re
import shlex
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import flags, trace
from .cuda_step import parse_cuda_step
from .direct_mode import WholeCall, recall_or_run
from .host_compile import compile_object
from .host_step import HostCall, is_plain_output, parse_host_call
from .protocol import FORK_SERVER_VARIABLE, WrapperConfig
from .response_files import expand_gcc, expand_nvcc
from .steps import SOURCE_VARIABLE, describe_call, replay, scheduled, tell
from .watch import ToolResult

# The names of the programs that preload.c hands over. It reads these as POSIX expressions.
NVCC = "nvcc([.]real)?"
CUDA_TOOLS = "cicc|ptxas|cudafe[+][+]|fatbinary|nvlink"
HOST_COMPILERS = "(.*-linux-(.*-)?)?(gcc|cc|[gc][+][+]|clang([+][+])?)(-[0-9.]+)?"
COMPILERS = f"{NVCC}|{CUDA_TOOLS}|{HOST_COMPILERS}"
# Set for the tools of an nvcc whose steps are understood.
KNOWN_TOOLKIT_VARIABLE = "CUWHEELS_KNOWN_TOOLKIT"
# Which files a tool is made of depends on these.
_SEARCH_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "NVVMIR_LIBRARY_DIR")
_NVCC_STEPS = frozenset({"cudafe++", "cicc", "ptxas", "fatbinary", "host"})
_SCRATCH_OPTIONS = {*flags.KEEP_OPTIONS, "objdir-as-tempdir", "objtemp"}
# With one of these, nvcc writes other files than the object and its list of dependencies.
_OTHER_OUTPUTS = {*flags.KEEP_OPTIONS, "time", "fdevice-time-trace", "odir", "output-directory"}
_LISTS_DEPENDENCIES = re.compile(r"-MM?D|--generate-(nonsystem-)?dependencies-with-compile")


def run_users_tool(command: list[str], config: WrapperConfig) -> int:
    """Return the tool's exit code, or minus the signal that killed it."""
    tool = str(Path(command[0]).absolute())
    args = command[1:]
    name = Path(tool).resolve().name
    if re.fullmatch(NVCC, name):
        return _nvcc(tool, args, config)
    del os.environ[FORK_SERVER_VARIABLE]  # so that this tool, and whatever it starts, really runs
    if re.fullmatch(CUDA_TOOLS, name):
        return replay(_cuda_tool(name, tool, args, config))
    return _host_compiler(tool, args, config)


def _nvcc(tool: str, args: list[str], config: WrapperConfig) -> int:
    before = shlex.split(os.environ.get("NVCC_PREPEND_FLAGS", ""))
    after = shlex.split(os.environ.get("NVCC_APPEND_FLAGS", ""))
    expanded = expand_nvcc([*before, *args, *after])
    source = flags.source_of(expanded)
    describe_call(source, expanded)
    output = _object_of(expanded)
    if not (source and output and config.use_cache) or flags.names_a_stream(expanded):
        return subprocess.call([tool, *args], close_fds=False)
    given = set(map(flags.option_name, expanded))
    listing = flags.value_of(expanded, "-MF", "--dependency-output")
    lists_dependencies = any(map(_LISTS_DEPENDENCIES.fullmatch, expanded))
    outputs = [output, listing] if listing else [output]
    run = partial(_run_nvcc, tool, args, given, config)
    has_known_outputs = lists_dependencies == bool(listing) and not given & _OTHER_OUTPUTS
    if not has_known_outputs or not is_plain_output(Path(outputs[-1])):
        return replay(run())
    call = WholeCall([tool, *expanded], source, outputs, _NVCC_STEPS)
    return replay(recall_or_run(call, run, config))


def _object_of(args: list[str]) -> str | None:
    """The file that nvcc compiles its one source into, if that is all it does."""
    source = flags.source_of(args)
    if not (source and flags.OBJECT_MODES & set(args)):
        return None
    output = flags.value_of(args, "-o", "--output-file") or Path(source).with_suffix(".o").name
    return output if is_plain_output(Path(output)) else None


def _run_nvcc(tool: str, args: list[str], given: set[str], config: WrapperConfig) -> ToolResult:
    if _identified("nvcc", tool, config):
        os.environ[KNOWN_TOOLKIT_VARIABLE] = "1"
        if not given & _SCRATCH_OPTIONS:  # or their names would hold the process id
            args = [*args, "--objdir-as-tempdir"]
    done = subprocess.run([tool, *args], capture_output=True, close_fds=False)
    return ToolResult(done.returncode, done.stdout, done.stderr)


def _cuda_tool(name: str, tool: str, args: list[str], config: WrapperConfig) -> ToolResult:
    step = parse_cuda_step(name, args) if KNOWN_TOOLKIT_VARIABLE in os.environ else None
    known = _identified(name, tool, config) if step else None
    if not (step and known):
        return scheduled(name, [tool, *args], config)
    if step.folder and not step.has_relative_names:  # `pip install -e` takes a new one each time
        step = replace(step, folder=None)
    return scheduled(name, [tool, *args], known, step, step.environment)


def _host_compiler(tool: str, args: list[str], config: WrapperConfig) -> int:
    expanded = expand_gcc(args)
    is_outermost = SOURCE_VARIABLE not in os.environ
    if is_outermost:
        describe_call(flags.source_of(expanded) or flags.value_of(expanded, "-o"), expanded)
    is_question = is_outermost and not os.environ[SOURCE_VARIABLE]
    if is_question or "-" in args or flags.names_a_stream(expanded):  # it cannot be retried
        trace.note(trace.UNTRACEABLE, [tool])
        return subprocess.call([tool, *args], close_fds=False)
    call = parse_host_call(tool, expanded)
    # What -march=native means is in no key. Under an unknown nvcc, no file name is ever repeated.
    is_repeatable = is_outermost or KNOWN_TOOLKIT_VARIABLE in os.environ
    if not (call and config.use_cache and is_repeatable) or flags.native_option(expanded):
        return replay(scheduled(flags.step_name(expanded), [tool, *args], config))
    run = partial(_compile, call, args, config)
    if not is_outermost:
        return replay(run())
    whole = WholeCall([tool, *expanded], call.source, call.outputs, frozenset({"host"}))
    return replay(recall_or_run(whole, run, config))


def _compile(call: HostCall, args: list[str], config: WrapperConfig) -> ToolResult:
    known = _identified("host", call.tool, config)
    if known:
        return compile_object(call, known)
    return scheduled("host", [call.tool, *args], config)


def _identified(name: str, tool: str, config: WrapperConfig) -> WrapperConfig | None:
    """The settings under which this tool's results are cached; None if it is not understood."""
    environment = {key: os.environ[key] for key in _SEARCH_VARIABLES if key in os.environ}
    answer = tell(config, "identify", name=name, program=tool, environment=environment)
    if not answer["digest"]:
        return None
    trace.note(trace.TOOL_FILE, answer["paths"])
    return replace(config, tool_digest=answer["digest"], tool_environment=environment)
