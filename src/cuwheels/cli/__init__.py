"""Options and printing. This is the only code that prints."""

import atexit
import errno
import gc
import importlib
import os
import platform
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import FrameType
from typing import NoReturn

from cyclopts import App, CycloptsError, Group, Parameter

from cuwheels.cli.output import fail
from cuwheels.errors import BadInput, CuwheelsError, DiskFull, Stopped
from cuwheels.platforms import PLATFORMS

# By job: the module that holds the commands, which is imported only when one of them runs.
JOBS = {
    "Build wheels": ("building", ["build", "plan", "fetch", "env"]),
    "Check a wheel or an environment": (
        "checking",
        ["verify", "gpu-kit", "reproduce", "doctor", "install"],
    ),
    "Look things up, on any system": ("reading", ["inspect", "explain", "matrix"]),
    "Publish an index": ("publishing", ["index", "publish", "release", "preflight", "pages"]),
    "Write recipes and stacks": ("authoring", ["new", "lock", "outdated"]),
    "Look after the cache": ("caching", ["cache"]),
    "Set up your shell": ("completing", ["completion"]),
}
COMMANDS = [name for _, names in JOBS.values() for name in names]
NEED_THE_TOOLCHAIN = (
    *("build", "fetch", "new", "lock", "env"),
    *("verify", "reproduce", "publish", "release"),
)
USE_THE_CACHE = (*NEED_THE_TOOLCHAIN, "outdated", "install", "gpu-kit")
USE_THE_NETWORK = (*USE_THE_CACHE, "plan", "preflight", "pages")
NEED_LINUX = (*USE_THE_NETWORK, "cache", "doctor")


def make_app(names: Iterable[str] = COMMANDS) -> App:
    app = App(
        name="cuwheels",
        help="""Reproducible source builds of PyTorch and CUDA wheels.

        Example: `cuwheels build xformers --archs 9.0`
        """,
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for place, (job, (module, own)) in enumerate(JOBS.items()):
        group = Group(job, sort_key=place)
        for name in (name for name in own if name in names):
            commands = importlib.import_module(f"{__name__}.{module}")
            app.command(getattr(commands, name.replace("-", "_")), name=name)
            app[name].group, app[name].sort_key = group, own.index(name)
    return app


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # With the usual threshold, collecting takes a third of the time that the imports do.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        _run(sys.argv[1:] if arguments is None else list(arguments))
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(1)


def _run(arguments: list[str]) -> NoReturn:
    """Run the command that was named, and turn its failure into a message and an exit code."""
    as_json, named = "--json" in arguments, [word for word in arguments[:1] if word in COMMANDS]
    command = "".join(named) if {"--help", "-h"}.isdisjoint(arguments) else ""
    for number in filter(None, (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP"))):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, _interrupt)
    try:
        _check_system(command)
        if command in USE_THE_NETWORK:
            from cuwheels.fetch.settings import share_settings

            share_settings()
        with _holding_the_cache(command):
            app = make_app(named or COMMANDS)
            sys.exit(app(arguments, exit_on_error=False, print_error=False) or 0)
    except CycloptsError as error:
        error.verbose = False
        fail(BadInput(str(error), f"See `{' '.join(['cuwheels', *named])} --help`."), as_json)
    except CuwheelsError as error:
        fail(error, as_json)
    except KeyboardInterrupt:
        fail(Stopped("Stopped. Finished steps are saved.", "Run it again to resume."), as_json)
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            fail(DiskFull(str(error)), as_json)
        fix = "Check the path and its permissions. CUWHEELS_CACHE moves the cache."
        fail(CuwheelsError(str(error), fix), as_json)


def _check_system(command: str) -> None:
    system, machine = platform.system(), platform.machine()
    if command in NEED_THE_TOOLCHAIN:
        needed = " or ".join(each.label for each in PLATFORMS.values())
        is_served = f"{system.lower()}-{machine}" in PLATFORMS
    else:
        needed, is_served = "Linux", system == "Linux" or command not in NEED_LINUX
    if not is_served:
        raise BadInput(
            f"`cuwheels {command}` needs {needed}, not {system} {machine}.",
            "On Windows, use WSL2. `inspect`, `matrix` and `explain` work anywhere.",
        )


def _holding_the_cache(command: str) -> AbstractContextManager[object]:
    if command not in USE_THE_CACHE:
        return nullcontext()
    from cuwheels.cache import Cache

    return Cache.default().in_use()


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt
