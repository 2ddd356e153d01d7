"""Starting the command that was named, and turning its failure into a message and an exit code."""

import errno
import platform
import signal
import sys
from contextlib import AbstractContextManager, nullcontext
from types import FrameType
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from cuwheels.cli.output import fail
from cuwheels.errors import BadInput, CuwheelsError, DiskFull, Stopped

NEED_THE_TOOLCHAIN = (
    *("build", "fetch", "new", "lock", "env"),
    *("verify", "reproduce", "publish", "release"),
)
USE_THE_CACHE = (*NEED_THE_TOOLCHAIN, "outdated", "install")
USE_THE_NETWORK = (*USE_THE_CACHE, "plan")
NEED_LINUX = (*USE_THE_NETWORK, "cache", "doctor")
COMMANDS = (*NEED_LINUX, "index", "inspect", "matrix", "explain")

app = App(
    name="cuwheels",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for _name in COMMANDS:  # a command's module is imported only when it runs
    app.command(f"cuwheels.cli.{_name}:{_name}", name=_name)


def run(arguments: list[str]) -> NoReturn:
    as_json, command = "--json" in arguments, arguments[0]
    for number in filter(None, (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP"))):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, _interrupt)
    try:
        _check_system(command)
        if command in USE_THE_NETWORK:
            from cuwheels.inputs.network import share_settings

            share_settings()
        with _holding_the_cache(command):
            sys.exit(app(arguments, exit_on_error=False, print_error=False) or 0)
    except CycloptsError as error:
        error.verbose = False
        named = f"{command} " * (command in COMMANDS)
        fail(BadInput(str(error), f"See `cuwheels {named}--help`."), as_json)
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
    needs_x86 = command in NEED_THE_TOOLCHAIN
    if (command in NEED_LINUX and system != "Linux") or (needs_x86 and machine != "x86_64"):
        raise BadInput(
            f"`cuwheels {command}` needs Linux{' x86_64' * needs_x86}, not {system} {machine}.",
            "On Windows, use WSL2. `inspect`, `matrix` and `explain` work anywhere.",
        )


def _holding_the_cache(command: str) -> AbstractContextManager[object]:
    if command not in USE_THE_CACHE:
        return nullcontext()
    from cuwheels.cache import Cache

    return Cache.default().in_use()


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt
