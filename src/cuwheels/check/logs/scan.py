"""Reading a log once, for the lines that report a problem and for clues to the environment."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import IO

from cuwheels.check.logs import clues, shapes
from cuwheels.check.logs.lines import Hints, Line, lines_with
from cuwheels.check.logs.shapes import Shape
from cuwheels.check.logs.signature import Role, Signature, signatures_by_hint

# What comes this long after a real error only repeats it.
MOST_LINES_AFTER_ERROR = 5000
_HANDLED = "During handling of the above exception"
_CAUSED = "The above exception was the direct cause"
_SUCCESS = ("successfully built", "successfully installed", "... done", "with status ")
_ENDED = re.compile(r"Successfully (built|installed)|uilding wheel .*(\.\.\. done|status 'done')")


@dataclass(eq=False)
class Problem:
    number: int
    text: str
    shape: Shape | None
    line: Line | None = None
    """With its surroundings."""
    signature: Signature | None = None
    values: dict[str, str] = field(default_factory=dict)
    is_warning: bool = False
    is_handled: bool = False
    """The program caught this exception, and failed in another way."""
    cause: "Problem | None" = None
    """The exception that this one was raised from, or while handling."""
    effect: "Problem | None" = None

    @property
    def role(self) -> Role | None:
        return self.signature.role if self.signature else None


@dataclass
class Scan:
    problems: list[Problem] = field(default_factory=list)
    clues: dict[str, str] = field(default_factory=dict)
    _last_exception: Problem | None = None
    _chained: Problem | None = None

    def read(self, log: IO[bytes]) -> None:
        left = None
        for line, hints in lines_with(_hints(), log):
            self._read_line(line, hints)
            if left is None and self.problems and _is_real(self.problems[-1]):
                left = MOST_LINES_AFTER_ERROR
            if left == 0:
                return
            if left is not None:
                left -= 1

    def _read_line(self, line: Line, hints: set[str]) -> None:
        text = line.text
        self.clues |= clues.clues_in(text, hints)
        if not hints.isdisjoint(_SUCCESS) and _ENDED.search(text):
            self.problems = [each for each in self.problems if each.role != Role.UNFINISHED]
        elif _HANDLED in text or _CAUSED in text:
            self._chained = self._last_exception
            if self._chained:
                self._chained.is_handled = _HANDLED in text
        elif not shapes.is_quoted(line):
            self._read_report(line, hints)

    def _read_report(self, line: Line, hints: set[str]) -> None:
        may_report = not hints.isdisjoint(shapes.HINTS)
        shape = shapes.shape_of(line) if may_report else None
        known = hints & signatures_by_hint().keys()
        if not (shape or known) or shapes.is_source(line):
            return
        problem = Problem(line.number, line.text, shape, is_warning=shapes.is_warning(line))
        message = shapes.message_of(line)
        if shape and shape != Shape.SUSPECT:
            known |= _hints().found_in(message)
        # The lines after a compiler's error quote the source, unless it is CMake's.
        starts_anywhere = shape in (Shape.EXCEPTION, Shape.ERROR) or (
            line.text.endswith(":") and (shape != Shape.COMPILER or "CMake" in line.text)
        )
        attempts = [(signature, False) for signature in _candidates(known)]
        if starts_anywhere:
            continues = line.text.endswith(":")
            attempts += [(s, True) for s, _ in attempts if continues or s.role == Role.CAUSE]
        for signature, anywhere in attempts:
            values = signature.match(line, message, anywhere)
            if values is not None:
                problem.signature = signature
                problem.values = self.clues | values
                if not any(re.search(pattern, line.text) for pattern in signature.patterns):
                    problem.text = message
                break
        if starts_anywhere and line.text.endswith(":") and shape != Shape.SUSPECT:
            problem.text = message
        if problem.signature or shape:
            self._add(problem, line)
        last = None
        if "Traceback (most" in line.text:
            last = shapes.exception_under(line)
        if last:
            last_shape = Shape.SUSPECT if problem.is_warning else Shape.EXCEPTION
            self._add(Problem(*last, last_shape), line)

    def _add(self, problem: Problem, line: Line) -> None:
        if problem.shape in (Shape.EXCEPTION, Shape.WRAPPER) or problem.signature:
            if self._chained and problem.shape != Shape.SUSPECT:
                problem.cause = self._chained
                self._chained.effect = problem
                self._chained = None
            if problem.shape != Shape.SUSPECT:
                self._last_exception = problem
        # One of each kind is enough, which keeps the memory constant.
        alike = [
            each
            for each in self.problems
            if (each.signature, each.shape, each.is_warning, each.is_handled)
            == (problem.signature, problem.shape, problem.is_warning, False)
        ]
        if not alike or (problem.shape == Shape.EXCEPTION and len(alike) < 8):
            problem.line = line.detached()
            self.problems.append(problem)


def _is_real(problem: Problem) -> bool:
    if problem.signature:
        return problem.role in (Role.CAUSE, Role.SYMPTOM, Role.IMPORT) and not problem.is_warning
    return problem.shape in (Shape.COMPILER, Shape.EXCEPTION)


def _candidates(hints: Iterable[str]) -> list[Signature]:
    places = dict(pair for hint in hints for pair in signatures_by_hint().get(hint, ()))
    return [places[place] for place in sorted(places)]


@cache
def _hints() -> Hints:
    return Hints(sorted({*shapes.HINTS, *clues.HINTS, *_SUCCESS, *signatures_by_hint()}))
