"""The report beside a wheel: how one run made it, and whether that run is still current."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import cuwheels
from cuwheels.compile.tally import Run
from cuwheels.diagnose.findings import Finding
from cuwheels.files import file_digest, json_digest, write_atomically
from cuwheels.plan import Plan
from cuwheels.spec.lock import Locks
from cuwheels.spec.report import SUFFIX, report_beside
from cuwheels.verify.verdict import Check


@dataclass(frozen=True)
class Report:
    inputs: str
    """The digest of everything that decides the wheel and its checks."""
    sha256: str
    runner: str
    seconds: float
    cpu_seconds: float
    steps_run: int
    steps_cached: int
    findings: list[Finding]
    runs: list[Run]
    checks: list[Check] = field(default_factory=list)
    beside: dict[str, str] = field(default_factory=dict)
    """The sha256 of each pure Python wheel that came with it, by file name."""
    format: int = 1

    def save(self, wheel: Path) -> None:
        write_atomically(Path(f"{wheel}{SUFFIX}"), json.dumps(asdict(self), indent=1).encode())


def inputs_digest(plan: Plan, locks: Locks) -> str:
    code = sorted(Path(cuwheels.__file__).parent.rglob("*.py"))
    return json_digest(
        [
            repr((plan.recipe, plan.source, plan.patches, plan.recipe_file.scripts, plan.stack)),
            [locks.toolchain.model_dump(), repr(locks.base), locks.recipe.model_dump()],
            (plan.version, plan.python, plan.stack_file.name, plan.added_requirements),
            plan.build_number,
            [file_digest(path) for path in code],
        ]
    )


def runner_of(wheel: Path) -> str | None:
    """None if no report of this very wheel lies beside it."""
    fields = report_beside(wheel)
    return fields.get("runner") if fields and fields.get("sha256") == file_digest(wheel) else None


def current_wheel(folder: Path, inputs: str, runner: str) -> tuple[Path, Report] | None:
    """The intact wheel in `folder` that was made from `inputs`, by `runner` unless that is auto."""
    for path in sorted(folder.glob(f"*.whl{SUFFIX}")):
        wheel = path.with_name(path.name.removesuffix(SUFFIX))
        fields = report_beside(wheel)
        try:
            if fields["inputs"] != inputs or runner not in ("auto", fields["runner"]):
                continue
            fields["findings"] = [Finding(**finding) for finding in fields["findings"]]
            fields["checks"] = [Check(**check) for check in fields.get("checks", [])]
            fields["runs"] = [Run(**run) for run in fields["runs"]]
            digests = {wheel.name: fields["sha256"], **fields.get("beside", {})}
            if all(file_digest(folder / name) == digest for name, digest in digests.items()):
                return wheel, Report(**fields)
        except (OSError, ValueError, KeyError, TypeError):
            continue  # building again replaces it
    return None
