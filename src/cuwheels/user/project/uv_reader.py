"""Asking uv what a pyproject.toml installs, with its workspace and its lock."""

import shutil
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w
from packaging.markers import InvalidMarker
from packaging.utils import canonicalize_name
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from cuwheels.errors import BadInput, FetchFailed
from cuwheels.fetch.settings import package_index
from cuwheels.model.base import suggest
from cuwheels.model.pylock import applies, packages_in
from cuwheels.model.tags import python_number
from cuwheels.plan.mirror import Mirror, mirrored
from cuwheels.user.project.files import PYPROJECT, UV_LOCK, read_pyproject, table_at
from cuwheels.user.project.kept import unpin_pyproject
from cuwheels.user.project.reading import Choice, Question
from cuwheels.user.project.uv_tables import Document, sources_of

# An extra or a group, as ("extra", NAME) or ("group", NAME).
Member = tuple[str, str]
# Our uv only reads, and builds nothing.
IGNORED_SETTINGS = ("required-version", "extra-build-dependencies", "extra-build-variables")


def read_uv_project(question: Question) -> list[Choice]:
    project = question.project
    ctx = question.resolver.ctx
    documents = {
        each: read_pyproject(each / PYPROJECT).unwrap() for each in project.own_directories
    }
    root = project.members[0]
    with mirrored(documents, ctx) as mirror:
        for directory, document in documents.items():
            for key in IGNORED_SETTINGS:
                table_at(document, "tool", "uv").pop(key, None)
            mirror.write(directory / PYPROJECT, tomli_w.dumps(document))
        if project.file.name == UV_LOCK:  # uv would write through a link
            mirror.path(project.file).unlink()
            shutil.copyfile(project.file, mirror.path(project.file))
        if not _has_current_lock(question, mirror):
            for document in documents.values():
                unpin_pyproject(document, question.kept)
            _narrow(documents, question)
            try:
                _lock(question, mirror, documents)
            except FetchFailed as failure:
                if project.file.name == UV_LOCK or not _extras_in(documents[project.directory]):
                    raise
                return [_as_pip_would(question, mirror, failure)]
        selections = _selections(question, documents[project.directory], documents[root])
        return [_export(question, mirror, extra, options) for extra, options in selections.items()]


def _has_current_lock(question: Question, mirror: Mirror) -> bool:
    if question.project.file.name != UV_LOCK or question.kept.outdated:
        return False
    directory = mirror.path(question.project.directory)
    check = ["lock", "--check", *([] if question.resolver.ctx.offline else ["--offline"])]
    # A lock names its index. It may have been made where the user's mirror was not in use.
    settings: list[dict[str, str]] = [{}]
    if package_index():
        settings.append({"UV_DEFAULT_INDEX": PYPI_SIMPLE_ENDPOINT.rstrip("/")})
    for variables in settings:
        with suppress(FetchFailed):
            question.resolver.run(check, directory, variables=variables)
            return True
    return False


def _narrow(documents: dict[Path, Document], question: Question) -> None:
    """Resolve for our platform alone, so that what the others need cannot get in the way."""
    resolver = question.resolver
    uv = documents[question.project.members[0]].setdefault("tool", {}).setdefault("uv", {})
    uv.pop("required-environments", None)
    uv["environments"] = [
        f"sys_platform == 'linux' and platform_machine == '{resolver.platform.machine}' "
        f"and python_version == '{python_number(resolver.python)}'"
    ]
    uv.setdefault("constraint-dependencies", []).extend(question.torch_constraints)

    def is_for_others(name: str, source: dict[str, Any]) -> bool:
        with suppress(InvalidMarker):  # uv will say so
            return not applies(source.get("marker"), resolver.python, resolver.platform)
        return False

    _drop_sources(documents, is_for_others)  # or uv would still download them


def _drop_sources(
    documents: dict[Path, Document], is_unwanted: Callable[[str, dict[str, Any]], bool]
) -> list[str]:
    """Return the names of the packages that lost a source."""
    names = []
    for document in documents.values():
        sources = table_at(document, "tool", "uv", "sources")
        for name, given in list(sources.items()):
            kept = [each for each in sources_of(given) if not is_unwanted(name, each)]
            if kept != sources_of(given):
                names.append(name)
                sources[name] = kept
            if not sources[name]:
                del sources[name]
    return names


def _lock(question: Question, mirror: Mirror, documents: dict[Path, Document]) -> None:
    """Lock the copy, which keeps what versions it can."""
    resolver = question.resolver
    resolver.ctx.require_network(f"What {question.project.file} lists")
    resolver.ctx.events.stage(f"resolve {PYPROJECT}")
    for directory, document in documents.items():
        mirror.write(directory / PYPROJECT, tomli_w.dumps(document))
    own = {recipe_file.recipe.wheel_name for recipe_file in question.own_recipes}
    try:
        resolver.run(["lock", *question.links], mirror.path(question.project.directory))
    except FetchFailed:
        # The user's own recipe can stand in for a package whose index cannot be asked.
        names = _drop_sources(documents, lambda n, s: canonicalize_name(n) in own and "index" in s)
        if not names:
            raise
        resolver.ctx.events.warning(f"Trying again without the index of {', '.join(names)}.")
        _lock(question, mirror, documents)


def _as_pip_would(question: Question, mirror: Mirror, failure: FetchFailed) -> Choice:
    """A project that is installed with pip may have extras that cannot be locked together."""
    resolver = question.resolver
    extras = [f"--extra={name}" for name in question.extras]
    arguments = [PYPROJECT, *extras, *question.links]
    packages = resolver.compile(arguments, question.project.directory, mirror=mirror)
    if not extras:
        reason = " ".join(mirror.with_original_paths(failure.message).split())
        resolver.ctx.events.warning(f"Its extras are left out. Name some with --extra. {reason}")
    return Choice(packages)


def _extras_in(document: Document) -> dict[str, Any]:
    return table_at(document, "project", "optional-dependencies")


def _selections(question: Question, document: Document, root: Document) -> dict[str, list[str]]:
    """uv's options for each way to choose among the extras and groups that exclude each other."""
    known = {"extra": _extras_in(document), "group": table_at(document, "dependency-groups")}
    kinds = {canonicalize_name(name): kind for kind in ("group", "extra") for name in known[kind]}
    if question.extras:
        for name in set(map(canonicalize_name, question.extras)) - set(kinds):
            fix = suggest(name, kinds) if kinds else "Leave out --extra."
            raise BadInput(f"The project has no extra or group '{name}'.", fix)
        return {"": [f"--{kinds[canonicalize_name(name)]}={name}" for name in question.extras]}
    conflicts = [*_conflicts_in(root), *_conflicts_in(document)]
    members = list(dict.fromkeys(member for conflict in conflicts for member in conflict))
    members = [(kind, name) for kind, name in members if canonicalize_name(name) in kinds]
    everything = ["--all-extras", "--all-groups"]
    selections = {}
    for first in members:
        taken = [first]
        for other in members:
            if not any(other in each and set(taken) & set(each) for each in conflicts):
                taken.append(other)
        left_out = [f"--no-{kind}={name}" for kind, name in members if (kind, name) not in taken]
        selections[first[1]] = [*everything, *left_out]
    return selections or {"": everything}


def _conflicts_in(document: Document) -> list[list[Member]]:
    return [
        [
            (kind, str(item[kind]))
            for item in conflict
            for kind in ("extra", "group")
            if kind in item
        ]
        for conflict in table_at(document, "tool", "uv").get("conflicts", ())
    ]


def _export(question: Question, mirror: Mirror, extra: str, options: list[str]) -> Choice:
    project = question.project
    resolver = question.resolver
    words = ["export", "--frozen", "--format", "pylock.toml", *options]
    text = mirror.with_original_paths(resolver.run(words, mirror.path(project.directory)))
    packages = packages_in(
        tomllib.loads(text), project.directory, resolver.python, resolver.platform
    )
    return Choice(packages, extra)
