"""`<recipe>.lock`: the commits and hashes that a recipe could not state itself."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field

from cuwheels.spec.document import Model, load_toml
from cuwheels.spec.pins import ExtraSource, Fixed, Pin

MAIN = "(main)"  # no extra source can have this name


class SourceLock(Model):
    format: Literal[1] = 1
    pins: dict[str, dict[str, Fixed]] = Field(default={})
    """By the main source's hash, commit or tag, and then by each source's name."""

    def fixed(self, pin: Pin, sources: tuple[ExtraSource, ...]) -> dict[str, Fixed | None]:
        """Every source that `pin` leaves open; None for those that are not locked either."""
        locked = self.pins.get(pin.identity, {})
        main = {} if pin.sdist_sha256 or pin.commit else {MAIN: locked.get(MAIN)}
        return main | {source.name: _fixed(source, locked.get(source.name)) for source in sources}


def load_source_lock(path: Path) -> SourceLock:
    return load_toml(path, SourceLock) if path.exists() else SourceLock()


def _fixed(source: ExtraSource, locked: Fixed | None) -> Fixed | None:
    if source.sha256 and not source.ref_file:
        return Fixed(ref=source.ref, sha256=source.sha256)
    if source.git and re.fullmatch("[0-9a-f]{40}", source.ref):
        return Fixed(ref=source.ref, commit=source.ref)
    return locked if locked and (source.ref_file or locked.ref == source.ref) else None
