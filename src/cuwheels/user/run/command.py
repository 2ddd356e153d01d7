"""Running the user's command as if it had been typed alone."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cuwheels.compiler.interception import intercepting
from cuwheels.compiler.server import StepStats
from cuwheels.compiler.serving import ServerSettings, Services
from cuwheels.context import Context
from cuwheels.errors import CommandNotRun
from cuwheels.util import GIB

if TYPE_CHECKING:
    from cuwheels.compiler.remote.store import Remote

# Any command can write any result, so `build` never takes one of these.
OWNER = "cuwheels run"
UNKNOWN_STEP_MEMORY = 3 * GIB
PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


@dataclass(frozen=True)
class RunResult:
    code: int
    """The command's exit code, or minus the signal that killed it."""
    stats: StepStats


def run_command(
    command: Sequence[str],
    env: dict[str, str],
    use_cache: bool,
    remote: "Remote | None",
    ctx: Context,
) -> RunResult:
    settings = ServerSettings(
        name=f"run.{Path.cwd().name}",
        step_memory=UNKNOWN_STEP_MEMORY,
        owner=OWNER,
        use_cache=use_cache,
    )
    with ExitStack() as stack:
        services = Services()
        if remote:  # these are slow to import
            from cuwheels.compiler.remote.store import using_remote
            from cuwheels.fetch.settings import share_settings

            share_settings()
            using = using_remote(remote.for_unpinned_sources(), ctx.events)
            services = Services(remote=stack.enter_context(using))
        env, server = stack.enter_context(intercepting(settings, env, ctx, services))
        try:
            job = subprocess.Popen(command, env=env, close_fds=False)
        except OSError as error:
            raise CommandNotRun(command[0], error) from None
        with _passing_signals_to(job):
            code = job.wait()
        if code and server.failure:
            raise server.failure
    return RunResult(code, server.stats)


@contextmanager
def _passing_signals_to(job: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, frame: object) -> None:
        is_typed = number in (signal.SIGINT, signal.SIGQUIT) and _is_in_the_foreground()
        if not is_typed:  # the terminal has sent that to the command too
            job.send_signal(number)

    numbers = [signal.Signals[name] for name in PASSED_ON]
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_the_foreground() -> bool:
    try:
        with Path(os.ctermid()).open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
