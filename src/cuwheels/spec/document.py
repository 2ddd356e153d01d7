"""Loading a TOML file into a model, with errors that name the file, the key and the fix."""

import difflib
import errno
import tomllib
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import tomli_w
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pydantic import AfterValidator, BaseModel, ConfigDict, PlainValidator, ValidationError
from pydantic_core import ErrorDetails

from cuwheels import limits
from cuwheels.errors import BadInput
from cuwheels.files import write_atomically
from cuwheels.spec.archs import Arch, parse_archs
from cuwheels.spec.folders import writable_lock
from cuwheels.spec.saved_text import read_text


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


def load_toml(path: Path, model: type[M]) -> M:
    try:
        text = read_text(path).decode()
        _refuse_deep_keys(path, text)
        # Numbers keep their spelling: Python 3.10 is not 3.1.
        data = tomllib.loads(text, parse_float=str)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.", "Check the path.") from None
    except (ValueError, RecursionError) as error:
        pasted = "Pasted text may hold curly quotes or no-break spaces."
        raise BadInput(f"{path}: {error}.", f"Save it as valid TOML in UTF-8. {pasted}") from None
    if isinstance(data.get("format"), int) and data["format"] > 1:
        raise BadInput(f"{path} has format {data['format']}.", "Upgrade cuwheels to read it.")
    return validate(str(path), data, model)


def _refuse_deep_keys(path: Path, text: str) -> None:
    """tomllib's time grows with the depth of a dotted key, times the number of keys and parts."""
    dots = [line.count(".") for line in text.split("\n")]
    if max(dots) * (sum(dots) + len(dots)) > limits.TOML_WORK:
        message = (
            f"{path}: line {dots.index(max(dots)) + 1} has too many dots for a file this long."
        )
        raise BadInput(message, "Check that it is the right file.")


def save_lock(path: Path, lock: Model, fix: str) -> None:
    body = tomli_w.dumps(lock.model_dump(mode="json", exclude_none=True))
    path = writable_lock(path)
    try:
        write_atomically(path, f"# Written by `cuwheels lock`.\n{body}".encode())
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        raise BadInput(f"Cannot save the lock {path}.", fix) from None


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
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(choices)}."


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
        fields = {field.alias or own: field for own, field in table.model_fields.items()}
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
