"""A directory of built wheels, such as dist/, and the reports beside them."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from pydantic import TypeAdapter

from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.model.findings import CheckReport
from cuwheels.model.report import REPORT_SUFFIX, BuildReport
from cuwheels.model.tags import suits_python
from cuwheels.util import file_digest, file_state, json_digest, write_atomically
from cuwheels.wheel.archive import refuse_browser_name


@dataclass(frozen=True)
class BuiltWheel:
    wheel: Path
    report: BuildReport
    up_to_date: bool
    in_environment: CheckReport | None = None
    """With --env, what the checks said there."""

    @property
    def wheels(self) -> list[Path]:
        """The main wheel, and its companions."""
        return [self.wheel, *(self.wheel.with_name(name) for name in self.report.beside)]

    def serves(self, python: str) -> bool:
        return suits_python(parse_wheel_filename(self.wheel.name)[3], python)


def wheels_in(directory: Path) -> list[Path]:
    """List the wheels there or one level down. Of a wheel's builds, only the last one counts."""
    if not directory.is_dir():
        raise BadInput(
            f"{directory} is not a directory.", "Give a directory of wheels, such as dist."
        )
    builds = []
    for path in sorted([*directory.glob("*.whl"), *directory.glob("*/*.whl")]):
        refuse_browser_name(path)
        try:
            name, version, build, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            raise BadInput(f"{path} is not named as a wheel.", "Rename it or remove it.") from None
        identity = path.parent, name, version, tags
        builds.append((build, identity, path.absolute()))
    builds.sort(key=lambda each: each[0])
    highest = {identity: path for _, identity, path in builds}
    return sorted(highest.values())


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
    if fields and fields.get("sha256") == file_digest(wheel):
        return fields.get("runner")
    return None


def wheel_built_from(directory: Path, inputs: str, runner: str) -> BuiltWheel | None:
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
                return BuiltWheel(wheel, report, up_to_date=True)
    return None
