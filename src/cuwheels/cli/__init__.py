"""Options and printing. This is the only code that prints.

Each command is a file in `commands/`, whose docstring is its help.
"""

import ast
import atexit
import errno
import gc
import os
import platform
import signal
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

from cyclopts import App, CycloptsError, Group, Parameter

from cuwheels.cli.output import fail
from cuwheels.errors import BadInput, CuwheelsError, DiskFull, Stopped
from cuwheels.model.platforms import PLATFORMS

HELP = """Reproducible source builds of PyTorch and CUDA wheels.

Example: `cuwheels build xformers --archs 9.0`
"""
GROUPS = {
    "Build wheels": ["build", "plan", "fetch", "run", "env"],
    "Check a wheel or an environment": ["verify", "gpu-kit", "reproduce", "doctor", "install"],
    "Look things up, on any system": ["inspect", "explain", "matrix"],
    "Publish an index": ["index", "publish", "release", "preflight", "pages"],
    "Write recipes and stacks": ["new", "lock", "outdated"],
    "Look after the cache": ["cache"],
    "Set up your shell": ["completion"],
}
COMMANDS = [name for names in GROUPS.values() for name in names]
NEED_THE_TOOLCHAIN = (
    *("build", "fetch", "new", "lock", "env"),
    *("verify", "reproduce", "publish", "release"),
)
_FETCH = (*NEED_THE_TOOLCHAIN, "outdated", "install", "gpu-kit")
USE_THE_CACHE = (*_FETCH, "run")
# `run` must pass the environment on as it is, so it applies the network settings itself.
USE_THE_NETWORK = (*_FETCH, "plan", "preflight", "pages")
NEED_LINUX = (*USE_THE_NETWORK, "run", "cache", "doctor")


def make_app() -> App:
    """List the commands without importing them, so that each one starts quickly."""
    app = App(
        name="cuwheels",
        help=HELP,
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for group_place, (title, names) in enumerate(GROUPS.items()):
        group = Group(title, sort_key=group_place)
        for place, name in enumerate(names):
            module = name.replace("-", "_")
            source = Path(__file__).with_name("commands") / f"{module}.py"
            app.command(
                f"{__name__}.commands.{module}:{module}",
                name=name,
                help=ast.get_docstring(ast.parse(source.read_bytes())),
                group=group,
                sort_key=place,
            )
    return app


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # With the usual threshold, collecting takes a third of the time that the imports do.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if arguments is None:
        arguments = sys.argv[1:]
    try:
        _run(list(arguments))
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(1)


def _run(arguments: list[str]) -> NoReturn:
    """Run the command that was named, and turn its failure into a message and an exit code."""
    ours = list(takewhile(lambda word: word != "--", arguments))
    as_json = "--json" in ours
    command = ""
    if arguments and arguments[0] in COMMANDS:
        command = arguments[0]
    wants_help = "--help" in ours or "-h" in ours
    _stop_on_signals()
    try:
        with nullcontext() if wants_help else _prepared_for(command):
            code = make_app()(arguments, exit_on_error=False, print_error=False)
        sys.exit(code or 0)
    except CycloptsError as error:
        error.verbose = False
        program = f"cuwheels {command}".strip()
        fail(BadInput(str(error), f"See `{program} --help`."), as_json)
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


def _prepared_for(command: str) -> AbstractContextManager[object]:
    """Check the system, apply the user's network settings, and keep the cache from being pruned."""
    _check_system(command)
    if command in USE_THE_NETWORK:
        from cuwheels.fetch.settings import share_settings

        share_settings()
    if command in USE_THE_CACHE:
        from cuwheels.cache import Cache

        return Cache.default().in_use()
    return nullcontext()


def _check_system(command: str) -> None:
    system = platform.system()
    machine = platform.machine()
    if command in NEED_THE_TOOLCHAIN:
        needed = " or ".join(each.label for each in PLATFORMS.values())
        is_served = f"{system.lower()}-{machine}" in PLATFORMS
    else:
        needed = "Linux"
        is_served = system == "Linux" or command not in NEED_LINUX
    if not is_served:
        raise BadInput(
            f"`cuwheels {command}` needs {needed}, not {system} {machine}.",
            "On Windows, use WSL2. `inspect`, `matrix` and `explain` work anywhere.",
        )


def _stop_on_signals() -> None:
    """Treat SIGTERM and SIGHUP as Ctrl-C, unless they are ignored, as under nohup."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
