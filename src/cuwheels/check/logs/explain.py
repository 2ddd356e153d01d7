"""Choosing, among the problems that a log reports, those that caused the failure."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from cuwheels.check.logs.advice import finding_for
from cuwheels.check.logs.clues import package_at
from cuwheels.check.logs.scan import Problem, Scan
from cuwheels.check.logs.shapes import Shape
from cuwheels.check.logs.signature import Role
from cuwheels.model.findings import Code, Finding

MOST_ERRORS = 3
# These say that something did not load, and seldom why.
_VAGUE = {Code.UNKNOWN_ERROR, Code.CUDA_RUNTIME, Code.MISSING_EXTENSION, Code.TORCH_ABI}
UNKNOWN_ERROR = Finding(
    Code.UNKNOWN_ERROR,
    "This error is not one that cuwheels knows.",
    "Read the lines around it, and search the package's issues for it.",
)


@dataclass(frozen=True)
class Explanation:
    line: int
    text: str
    finding: Finding
    signature: str | None = None

    @property
    def is_known(self) -> bool:
        return self.finding.code != Code.UNKNOWN_ERROR


def explain_log(log: IO[bytes], may_build: bool = True) -> list[Explanation]:
    """The errors that are not echoes of others, in their order; then the known warnings.

    Without `may_build`, no advice is to run `cuwheels build`.
    """
    scan = Scan()
    scan.read(log)
    errors = _errors(scan.problems)
    warning = None
    if errors:
        warning = _warning_behind(errors[0], scan.problems)
    if warning:
        errors.insert(0, warning)
    errors = _one_of_each_code(errors)[:MOST_ERRORS]
    warnings = [
        each
        for each in scan.problems
        if each.role == Role.WARNING
        or (each.role == Role.NOTICE and not errors)
        or (each.role == Role.CAUSE and each.is_warning)
    ]
    found = []
    for problem in _one_of_each_code([*errors, *warnings]):
        finding = UNKNOWN_ERROR
        signature = problem.signature
        if signature and problem.line:
            finding = finding_for(signature, problem.line, scan.clues | problem.values, may_build)
        if problem not in errors:
            finding = replace(finding, severity="warning")
        found.append(
            Explanation(
                problem.number, problem.text, finding, signature.name if signature else None
            )
        )
    return found


def first_error(log: Path, offset: int, exit_code: int) -> Explanation:
    """Why the command of ours whose output starts at `offset` failed."""
    with log.open("rb") as file:
        file.seek(offset)
        found = explain_log(file, may_build=False)
    errors = [each for each in found if each.finding.severity == "error"]
    if errors:
        return errors[0]
    return Explanation(0, f"exit code {exit_code}", UNKNOWN_ERROR)


def _errors(problems: list[Problem]) -> list[Problem]:
    explained = {each.number for each in problems if each.signature}
    problems = [each for each in problems if each.signature or each.number not in explained]

    def known(role: Role, as_warning: bool = False) -> list[Problem]:
        return [p for p in problems if p.role == role and p.is_warning == as_warning]

    def unknown(shape: Shape) -> list[Problem]:
        return [p for p in problems if not p.signature and p.shape == shape]

    causes = known(Role.CAUSE)
    symptoms = known(Role.SYMPTOM)
    compiler = [p for p in unknown(Shape.COMPILER) if not causes or p.number < causes[0].number]
    # A program may survive an exception, so none of these rules out another error.
    exceptions = [
        *[p for p in known(Role.IMPORT) if _stands_alone(p)][:1],
        *[p for p in unknown(Shape.EXCEPTION) if _stands_alone(p)][:1],
    ]
    if causes or compiler:
        return _in_order([*causes[: MOST_ERRORS - 1], *(compiler[:1] or exceptions)])
    symptoms = [p for p in symptoms if all(p.number < e.number or e.signature for e in exceptions)]
    warned = known(Role.CAUSE, as_warning=True) or known(Role.IMPORT, as_warning=True)
    if symptoms:
        return _in_order([(warned or symptoms)[0], *exceptions])
    if exceptions:
        return _in_order(exceptions)
    return (
        unknown(Shape.ERROR)
        or warned
        or known(Role.WRAPPER)
        or known(Role.IMPORT)
        or unknown(Shape.EXCEPTION)
        or known(Role.SYMPTOM, as_warning=True)
        or [p for p in unknown(Shape.WRAPPER) if not p.text.startswith("collect2")]
        or [p for p in problems if p.role == Role.PROBE]
        or unknown(Shape.WRAPPER)
        or known(Role.UNFINISHED)
        or sorted(unknown(Shape.SUSPECT), key=lambda each: each.text.startswith("Traceback"))
    )[:1]


def _warning_behind(error: Problem, problems: list[Problem]) -> Problem | None:
    """An earlier warning that a package is broken, if a vague error then arose in that package."""
    if not error.line or (error.signature and error.signature.code not in _VAGUE):
        return None
    for each in problems:
        is_earlier_warning = each.is_warning and each.number < error.number
        if is_earlier_warning and each.signature and each.line and each.role == Role.CAUSE:
            name = each.signature.package or package_at(each.line)
            if name and re.search(rf'File "[^"]*[/\\]{name}[/\\]', error.line.around):
                return each
    return None


def _in_order(problems: list[Problem]) -> list[Problem]:
    return sorted(problems, key=lambda problem: problem.number)


def _stands_alone(exception: Problem) -> bool:
    """Whether it was not caught, and no exception of its chain says more."""
    if _gave_way(exception):
        return False
    for link in ("cause", "effect"):
        other = exception
        while other := getattr(other, link):
            is_import = other.role == Role.IMPORT and not exception.signature
            if other.role in (Role.CAUSE, Role.SYMPTOM) or (is_import and not _gave_way(other)):
                return False
    return True


def _gave_way(exception: Problem) -> bool:
    """Whether the program caught it and tried something else, which failed in its own way."""
    effect = exception.effect
    if not (exception.is_handled and effect):
        return False
    # An ImportError that is raised for another only repeats it.
    return not (exception.signature and not effect.signature and "ImportError" in effect.text)


def _one_of_each_code(problems: list[Problem]) -> list[Problem]:
    first: dict[Code | None, Problem] = {}
    for problem in problems:
        first.setdefault(problem.signature.code if problem.signature else None, problem)
    return list(first.values())
