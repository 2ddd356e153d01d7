"""Reading the report that lies beside a built wheel."""

import json
from pathlib import Path
from typing import Any

SUFFIX = ".report.json"


def report_beside(wheel: Path) -> dict[str, Any]:
    """Empty if there is no report, or it is damaged."""
    try:
        fields = json.loads(Path(f"{wheel}{SUFFIX}").read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
