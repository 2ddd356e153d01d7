"""Every kind of failure, with its exit code and the user's next step."""

from collections.abc import Iterator
from contextlib import contextmanager


class CuwheelsError(Exception):
    exit_code = 1

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class BadInput(CuwheelsError):
    """A file that cannot be read, or a request that cannot be planned."""

    exit_code = 2


class Unsuited(BadInput):
    """A valid recipe that does not support this stack, Python or GPU. `--all` skips it."""


class NoPin(Unsuited):
    """A recipe has no version for this stack."""


class FetchFailed(CuwheelsError):
    """A source or a tool could not be fetched, or is not what was pinned."""


class Unresolvable(FetchFailed):
    """No set of packages on the index meets the requirements."""


class BuildFailed(CuwheelsError):
    """The build could not start, or a command in it failed."""


class DiskFull(BuildFailed):
    def __init__(self, detail: str) -> None:
        super().__init__(
            f"A disk or quota is full: {detail}",
            "Make room, as with `cuwheels cache prune --to 10G`, or move CUWHEELS_CACHE or --out. "
            "Finished steps are saved.",
        )


class CheckFailed(CuwheelsError):
    """The wheel was built, but is not what the plan promised."""


class PublishFailed(CuwheelsError):
    """A destination could not be read or written. Running again goes on from there."""


class Stopped(CuwheelsError):
    """The run ended early and its finished work is in the cache."""

    exit_code = 75


class CommandNotRun(CuwheelsError):
    """The command that was given to `run` could not start. The exit codes are a shell's."""

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"Cannot run {program}: {error.strerror}.", "Check its name, and PATH.")
        self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into advice on installing it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise BadInput(
            f"{feature} needs {error.name}, which is not installed.",
            f"Install cuwheels with its extra, as in: pip install '.[{extra}]'",
        ) from None
