"""Run any build command with your own nvcc and gcc, behind the cache and the scheduler.

It changes the time and never the result, and promises no reproducible wheel.

Example: `cuwheels run -- python setup.py build_ext --inplace`
"""

import os
import signal
import sys
from typing import Annotated

from cyclopts import Parameter

from cuwheels import machine
from cuwheels.cli import options
from cuwheels.cli.compile_flags import DEFAULT_COMPILE_FLAGS, CompileFlags
from cuwheels.cli.display import display_for
from cuwheels.compiler.server import StepStats
from cuwheels.errors import BadInput
from cuwheels.model.arch import dialects, parse_archs
from cuwheels.user.run.command import run_command
from cuwheels.user.run.compilers import with_compilers


def run(
    *command: Annotated[str, Parameter(help="The command and its arguments, after `--`.")],
    archs: Annotated[
        str | None,
        Parameter(help="Set TORCH_CUDA_ARCH_LIST and CUDAARCHS, as in '8.6 9.0a', H100 or native."),
    ] = None,
    stack: Annotated[
        str | None, Parameter(help="Use this stack's nvcc and gcc in place of your own.")
    ] = None,
    flags: CompileFlags = DEFAULT_COMPILE_FLAGS,
    quiet: options.QuietOption = False,
) -> int:
    if not command:
        raise BadInput("There is no command to run.", "Give one, as in `cuwheels run -- make -j`.")
    env = dict(os.environ)
    if archs:
        spelled = dialects(parse_archs(archs, machine.gpu_capabilities))
        env |= {"TORCH_CUDA_ARCH_LIST": spelled["archs_torch"], "CUDAARCHS": spelled["archs_cmake"]}
    display = display_for(verbose=False, quiet=quiet)
    ctx = flags.context(display)
    with display:
        env = with_compilers(env, stack, ctx)
    result = run_command(command, env, not flags.no_cache, flags.remote(), ctx)
    if not quiet:
        print(f"cuwheels: {_summary(result.stats)}", file=sys.stderr)
    if result.code < 0:  # end as the command did, so that a shell's loop stops on Ctrl-C
        if -result.code != signal.SIGKILL:
            signal.signal(-result.code, signal.SIG_DFL)
        signal.raise_signal(-result.code)
    return result.code


def _summary(stats: StepStats) -> str:
    steps = [run for run in stats.runs if run.tool not in ("preprocess", "link")]
    if not (steps or stats.reused):
        return "nothing was compiled."
    reused = sum(run.cached for run in steps)
    uncached = sum(not run.key for run in steps)
    parts = [f"files reused whole: {len(stats.reused)}"]
    if steps:
        parts.append(f"steps of the others reused: {reused} of {len(steps)}")
    if uncached:
        parts.append(f"steps that cannot be cached: {uncached}")
    return "; ".join(parts) + "."
