"""A directory of built wheels, such as dist/, and the reports beside them."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from pydantic import TypeAdapter

from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.files import file_digest, file_state, json_digest, write_atomically
from cuwheels.model.report import REPORT_SUFFIX, BuildReport
from cuwheels.wheel.archive import require_own_name


def wheels_in(directory: Path) -> list[Path]:
    """The wheels there or one level down. Of several builds of one, only the highest number."""
    if not directory.is_dir():
        raise BadInput(
            f"{directory} is not a directory.", "Give a directory of wheels, such as dist."
        )
    builds = []
    for path in sorted([*directory.glob("*.whl"), *directory.glob("*/*.whl")]):
        require_own_name(path)
        try:
            name, version, build, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            raise BadInput(f"{path} is not named as a wheel.", "Rename it or remove it.") from None
        builds.append((build, (path.parent, name, version, tags), path.absolute()))
    return sorted({wheel: path for _, wheel, path in sorted(builds, key=lambda b: b[0])}.values())


def wheel_digests(paths: list[Path], directory: Path, cache: Cache) -> dict[Path, str]:
    """Hash the wheels. One that is untouched since it was last hashed is not read again."""
    memo = cache.directory("hashes") / f"{json_digest(str(directory.resolve()))}.json"
    known: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError, RecursionError):
        known = dict(json.loads(memo.read_bytes()))
    keys = {path: " ".join(map(str, [path.name, *file_state(path)])) for path in paths}
    found = {path: known.get(key) or file_digest(path) for path, key in keys.items()}
    write_atomically(memo, json.dumps({keys[path]: found[path] for path in paths}).encode())
    return found


def save_report(report: BuildReport, wheel: Path) -> None:
    write_atomically(Path(f"{wheel}{REPORT_SUFFIX}"), json.dumps(asdict(report), indent=1).encode())


def report_beside(wheel: Path) -> dict[str, Any]:
    """The fields of a wheel's report; empty if there is none, or it is damaged."""
    try:
        fields = json.loads(Path(f"{wheel}{REPORT_SUFFIX}").read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def runner_of(wheel: Path) -> str | None:
    """The runner that built the wheel; None if no report of this very wheel lies beside it."""
    fields = report_beside(wheel)
    return fields.get("runner") if fields and fields.get("sha256") == file_digest(wheel) else None


def current_wheel(directory: Path, inputs: str, runner: str) -> tuple[Path, BuildReport] | None:
    """Find the intact wheel that was made from `inputs`, by `runner` unless that is auto."""
    for path in sorted(directory.glob(f"*.whl{REPORT_SUFFIX}")):
        wheel = path.with_name(path.name.removesuffix(REPORT_SUFFIX))
        fields = report_beside(wheel)
        if fields.get("inputs") != inputs or runner not in ("auto", fields.get("runner")):
            continue
        with suppress(OSError, ValueError):  # building again replaces what is damaged
            report = TypeAdapter(BuildReport).validate_python(fields)
            digests = {wheel.name: report.sha256, **report.beside}
            if all(file_digest(directory / name) == digest for name, digest in digests.items()):
                return wheel, report
    return None
