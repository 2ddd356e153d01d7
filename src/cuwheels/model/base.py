"""The base of every model, with errors that name the file, the key and the fix."""

import difflib
import typing
from collections.abc import Callable, Iterable
from string import Template
from typing import Annotated, Any, TypeVar

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError
from pydantic_core import ErrorDetails

from cuwheels.errors import BadInput
from cuwheels.model.arch import Arch, dialects, parse_archs

# The `${names}` that a recipe's values may hold.
STACK_PLACEHOLDERS = ("cuda", "cuda_major", "ptx_driver")
PLAN_PLACEHOLDERS = (*dialects([]), "version", "full_version", "machine", *STACK_PLACEHOLDERS)
# Where these are depends on the runner.
PATH_PLACEHOLDERS = ("sources", "prefix", "cuda_home", "site_packages")
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+!-]*$")]


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        defer_build=True,  # a command uses few of the models, and starts faster for it
    )


M = TypeVar("M", bound=Model)


def _parsed_by(parser: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parser(text)
        return text

    return AfterValidator(check)


def _arch_list(value: object) -> tuple[Arch, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    try:
        return parse_archs(" ".join(map(str, items)))
    except BadInput as error:
        raise ValueError(f"{error.message} {error.fix}") from None


VersionText = Annotated[str, _parsed_by(Version)]
SpecifierText = Annotated[str, _parsed_by(SpecifierSet)]
RequirementText = Annotated[str, _parsed_by(Requirement)]
ArchList = Annotated[tuple[Arch, ...], PlainValidator(_arch_list)]


def validate(where: str, data: dict[str, Any], model: type[M]) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key is also reported as a missing one, which helps less.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise _explain(where, model, problem) from None


def suggest(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    close = difflib.get_close_matches(word, choices, n=1)
    if close:
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}."


def _explain(where: str, model: type[BaseModel], problem: ErrorDetails) -> BadInput:
    location = problem["loc"]
    key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in location).lstrip(".")
    names = [part for part in location if isinstance(part, str)]
    meaning = ""
    keys: list[str] = []
    table: type[BaseModel] | None = model
    for name in names:
        if table is None:
            break
        fields = {
            field.alias or attribute: field for attribute, field in table.model_fields.items()
        }
        keys = list(fields)
        if name in fields:
            meaning = " ".join((fields[name].description or "").split())
            table = model_in(fields[name].annotation)
    if problem["type"] == "extra_forbidden":
        return BadInput(f"{where}: unknown key '{key}'.", suggest(names[-1], keys))
    if problem["type"] == "missing":
        return BadInput(f"{where}: the key '{key}' is missing.", f"Add it. {meaning}".strip())
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    actions = {"string_type": "Put the value in quotes.", "tuple_type": "Put it in [brackets]."}
    action = actions.get(problem["type"], "Correct it.")
    subject = f"bad value for '{key}': " if key else ""
    return BadInput(f"{where}: {subject}{reason}.", f"{action} {meaning}".strip())


def model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(model_in, typing.get_args(annotation))), None)


def check_placeholders(text: str, known: Iterable[str], subject: str = "it") -> str:
    template = Template(text)
    if not template.is_valid() or set(template.get_identifiers()) - set(known):
        listed = ", ".join(f"${{{name}}}" for name in known)
        raise ValueError(f"{subject} may only use {listed}, and $$ for a dollar sign")
    return text


def with_placeholders(*known: str) -> AfterValidator:
    return AfterValidator(lambda text: check_placeholders(text, known))


def as_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def is_within(version: str, specifier: str) -> bool:
    """Whether a version matches. A nightly counts as the release that it leads to."""
    parsed = Version(version)
    return SpecifierSet(specifier).contains(parsed.base_version if parsed.is_prerelease else parsed)
