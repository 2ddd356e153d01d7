"""Thin commands. This is the only code that prints."""

import signal
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from types import FrameType
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from cuwheels.cli.output import fail
from cuwheels.errors import BadInput, CuwheelsError, Stopped

app = App(
    name="cuwheels",
    help="Reproducible source builds of PyTorch and CUDA wheels.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
USE_THE_CACHE = {
    *("build", "fetch", "new", "lock", "env", "outdated"),
    *("verify", "reproduce", "publish", "release", "install"),
}
# A command's module is imported only when it runs.
for _name in (*USE_THE_CACHE, "plan", "matrix", "inspect", "cache", "index", "doctor", "explain"):
    app.command(f"cuwheels.cli.{_name}:{_name}", name=_name)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    as_json = "--json" in arguments
    for name in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(name) != signal.SIG_IGN:  # nohup
            signal.signal(name, _interrupt)
    try:
        with _holding_the_cache(arguments):
            sys.exit(app(arguments, exit_on_error=False, print_error=False) or 0)
    except CycloptsError as error:
        error.verbose = False
        fail(BadInput(str(error), "See `cuwheels --help`."), as_json)
    except CuwheelsError as error:
        fail(error, as_json)
    except KeyboardInterrupt:
        fail(Stopped("Stopped. Finished steps are saved.", "Run it again to resume."), as_json)
    except OSError as error:
        fix = "Check the path, its permissions and the free space. CUWHEELS_CACHE moves the cache."
        fail(CuwheelsError(str(error), fix), as_json)


def _holding_the_cache(arguments: list[str]) -> AbstractContextManager[object]:
    if not arguments or arguments[0] not in USE_THE_CACHE or {"--help", "-h"} & set(arguments):
        return nullcontext()
    from cuwheels.cache import Cache

    return Cache.default().in_use()


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt
