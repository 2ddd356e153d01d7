"""Writing a first recipe for an ordinary torch extension."""

import re
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from cuwheels.build.backend_answers import with_backends_answers
from cuwheels.build.options import BuildOptions
from cuwheels.build.pipeline import choose_runner
from cuwheels.build.rehearse import Rehearsal, rehearse
from cuwheels.context import Context
from cuwheels.errors import BadInput, BuildFailed, CheckFailed
from cuwheels.fetch.git import list_tags
from cuwheels.fetch.http import newest_of
from cuwheels.fetch.sources import StoredSource, store_location, stored_path
from cuwheels.model.base import as_version
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.model.requirement import (
    ARCHIVE_SUFFIXES,
    Location,
    PackageRequirement,
    parse_requirement,
)
from cuwheels.plan.catalog import StackFile, load_recipe, recipe_names, user_dir
from cuwheels.plan.drafts import Draft, TomlTable
from cuwheels.plan.locker import Locker
from cuwheels.plan.lookup import release_of_requirement
from cuwheels.plan.needs import needed_packages
from cuwheels.plan.plan import make_plan
from cuwheels.plan.resolve import Build, resolve_plan
from cuwheels.plan.source_tree.metadata import NO_VERSION
from cuwheels.plan.source_tree.survey import Survey, survey_archive
from cuwheels.plan.targets import GpuRequest
from cuwheels.util import without_logins, write_atomically


def write_new_recipe(draft: Draft, out: Path | None, stack_file: StackFile, ctx: Context) -> Path:
    """Write and lock the recipe, by default among the user's own. It never replaces another."""
    path = (out or user_dir("recipes")).absolute() / f"{draft.name}.toml"
    if path.exists() or (out is None and draft.name in recipe_names()):
        existing = path if path.exists() else load_recipe(draft.name).path
        raise BadInput(f"{existing} already exists.", "Use it, or choose another --out.")
    write_atomically(path, draft.text.encode())
    ctx.events.note(f"Wrote {path}. Read it before you build.")
    locker = Locker(stack_file, HOST_PLATFORM, ctx, refresh_stale=True)
    locker.locks(load_recipe(str(path)), stack_file.stack.pythons[0])
    return path


def try_recipe(
    draft: Draft,
    path: Path,
    stack_file: StackFile,
    gpus: GpuRequest,
    options: BuildOptions,
    ctx: Context,
) -> Rehearsal:
    """Complete the recipe with what its build backend says, and then rehearse a sample."""

    def resolved() -> Build:
        plan = make_plan(load_recipe(str(path)), stack_file, gpus)
        return resolve_plan(plan, ctx, refresh_stale=True)

    try:
        build = resolved()
        runner = choose_runner(build, options, ctx)
        if not runner.hides_network():
            raise BadInput(
                "--run runs the package's code, and no runner here keeps it from the network.",
                "Use a machine with Docker, Podman or user namespaces, or leave out --run.",
            )
        draft = with_backends_answers(draft, build, runner, options, ctx)
        write_atomically(path, draft.text.encode())
        build = resolved()
        build = replace(build, needs={each.name: None for each in needed_packages(build, ctx)})
        rehearsal = rehearse(build, replace(options, sample=1), ctx)
    except (BuildFailed, CheckFailed) as failure:
        failure.fix += f"\nEdit {path}, and try it with `cuwheels build {path} --sample 1`."
        raise
    targets = ", ".join(target.sm for target in build.plan.targets)
    proof = f"One file of each kind was rehearsed{targets and f' for {targets}'}."
    write_atomically(path, replace(draft, proof=proof).text.encode())
    return rehearsal


def draft_recipe(source: str, ref: str | None, ctx: Context) -> Draft:
    """Draft a recipe for a requirement. A plain URL or directory is taken for a repository."""
    ctx.events.stage(f"read {without_logins(source)}")
    requirement = _as_requirement(source, ref)
    location = requirement.location
    pin: TomlTable
    if location is None:
        version, digest = release_of_requirement(requirement, ctx)
        pin = {"version": version, "sdist-sha256": digest}
        found = survey_archive(stored_path(digest, ctx), "", ctx)
        _require_sources(f"The sdist of {requirement.name} {version}", found)
    else:
        stored, tag = _newest_at(location, ctx)
        pin = {**stored.public_pin_fields}
        pin |= {"tag": tag} if tag else {"unreleased": True}
        found = survey_archive(stored.archive, location.subdirectory, ctx)
    metadata = found.metadata
    name = metadata.name or requirement.name
    versions = [metadata.version, as_version(str(pin.get("tag")))]
    if metadata.version == NO_VERSION:  # a tag says more
        versions.reverse()
    version_found = pin.get("version") or next(filter(None, versions), None)
    if not name or not version_found:
        raise BadInput(
            f"No {'version' if name else 'package name'} was found in {source}.",
            "Write the recipe by hand: docs/recipes.md has a short example.",
        )
    if metadata.repository and "git" not in pin:
        pin["git"] = metadata.repository  # for --ref
    return Draft(canonicalize_name(name), {"version": str(version_found)} | pin, found)


def _as_requirement(source: str, ref: str | None) -> PackageRequirement:
    is_plain_url = re.match(r"(?!git\+)(\w+://|\w+@[\w.-]+:)", source)
    is_directory = "/" in source and Path(source).is_dir()
    if (is_plain_url or is_directory) and not source.endswith(ARCHIVE_SUFFIXES):
        url = source if is_plain_url else str(Path(source).absolute())
        return PackageRequirement(None, location=Location("git", url, ref or ""))
    requirement = parse_requirement(source)
    location = requirement.location
    if not ref:
        return requirement
    if location:
        return replace(requirement, location=replace(location, ref=ref))
    return parse_requirement(f"{requirement.name}=={ref}")


def _newest_at(location: Location, ctx: Context) -> tuple[StoredSource, str | None]:
    """Store the source, by default at the newest release. Also return its tag, if it has one."""
    if location.kind != "git":
        return store_location(location, ctx), None
    tags = list_tags(location.url, ctx.cache.directory("tmp"))
    ref = location.ref or newest_of(tags) or "HEAD"
    tag = next((tag for tag in (ref, f"v{ref}") if tag in tags), None)
    return store_location(replace(location, ref=ref), ctx), tag


def _require_sources(sdist: str, found: Survey) -> None:
    from_git = f"`cuwheels new {found.metadata.repository or 'URL'}`"
    if not found.builds_extensions:
        raise BadInput(
            f"{sdist} compiles nothing when it is built.",
            f"pip can install it as it is. If its repository has CUDA code, use that: {from_git}.",
        )
    if not found.has_sources:
        raise BadInput(
            f"{sdist} holds no CUDA or C++ source.", f"Start from its repository: {from_git}."
        )
