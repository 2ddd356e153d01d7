"""Reading the report that lies beside a built wheel."""

import json
from contextlib import suppress
from pathlib import Path

SUFFIX = ".report.json"


def reported(wheel: Path, key: str) -> str | None:
    """None if there is no report, or it is damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(Path(f"{wheel}{SUFFIX}").read_bytes())[key])
    return None
