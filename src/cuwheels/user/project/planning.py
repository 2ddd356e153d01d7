"""Deciding, for each CUDA extension of a project, whether it is built or taken as it is."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.version import Version

from cuwheels.check.fit import why_unfit
from cuwheels.context import Context
from cuwheels.errors import BadInput, FetchFailed, NoPin
from cuwheels.fetch.http import newest_of, released_versions
from cuwheels.fetch.sources import download_sdist, stored_path
from cuwheels.fetch.unpack import unpack_source
from cuwheels.model.base import as_version
from cuwheels.model.facts import comes_with_torch, cuda_in_name, cuda_on_pypi
from cuwheels.model.local_tag import LocalTag
from cuwheels.model.record import TorchBuild
from cuwheels.model.stack import check_python_version
from cuwheels.plan.catalog import (
    DEFAULT_STACK,
    RecipeFile,
    StackFile,
    load_recipe,
    load_stack,
    recipe_names,
)
from cuwheels.plan.plan import Plan
from cuwheels.plan.planner import Request, named_pythons, named_source, plan_one, requested_by
from cuwheels.plan.source_tree.survey import survey
from cuwheels.plan.stacks import refuse_old_driver, stack_for_torch, suits_torch
from cuwheels.plan.targets import GpuRequest
from cuwheels.user.project.files import Project, read_project
from cuwheels.user.project.pins import WheelPins
from cuwheels.user.project.upstream import published_wheel
from cuwheels.user.project.versions import Dependency, dependencies_of, without_stale_lock

Action = Literal["build", "take", "no recipe", "leave"]


@dataclass(frozen=True)
class Decision:
    name: str
    version: str | None
    action: Action
    reason: str


@dataclass(frozen=True)
class ProjectPlan:
    project: Project
    torch: Version
    pythons: list[str]
    decisions: list[Decision]
    plans: list[Plan]

    @property
    def wheelhouse(self) -> Path:
        """Where the project's wheels go, unless the user says otherwise."""
        return self.project.file.with_name("wheelhouse")

    def pins_for(self, wheels: Sequence[Path]) -> WheelPins:
        return WheelPins(self.project, wheels, self.pythons, self.plans[0].platform)


def plan_project(path: Path, request: Request, ctx: Context) -> ProjectPlan:
    if request.user or request.ref or request.source or request.variant:
        raise BadInput(
            "The project decides the torch and the versions.",
            "Leave out --env, --install, --quick, --ref, --source and --variant.",
        )
    if len(request.platforms) > 1:
        raise BadInput("A project is built for one platform at a time.", "Name only one.")
    project = read_project(path)
    recipes = {
        name: each
        for each in [*map(load_recipe, [*recipe_names(), *request.recipes])]
        for name in each.recipe.wheel_names
        if not comes_with_torch(name)
    }
    pythons = named_pythons(request) or [_python_of(project)]
    project = without_stale_lock(project, pythons[0], request.platform, ctx)
    dependencies = dependencies_of(project, recipes, pythons[0], request.platform, ctx)
    torch, stack_file = _torch_and_stack(project, dependencies, pythons[0], request)
    if request.driver:
        refuse_old_driver(stack_file, request.driver)
    decider = _Decider(project, request, stack_file, pythons, ctx)
    decisions: list[Decision] = []
    plans: dict[tuple[str, str], Plan] = {}
    for name, each in sorted(dependencies.items()):
        if name not in recipes:
            decisions += filter(None, [decider.without_recipe(each)])
            continue
        decision = decider.with_recipe(each, recipes[name])
        decisions.append(decision)
        if decision.action == "build":
            at_version = replace(request, ref=decision.version)
            gpus = _gpus_for(each, request)
            source = named_source(at_version, recipes[name], ctx)
            for python in pythons:
                plans[recipes[name].name, python] = plan_one(
                    at_version, recipes[name], stack_file, python, gpus, ctx, source
                )
    return ProjectPlan(project, torch, pythons, decisions, list(plans.values()))


@dataclass(frozen=True)
class _Decider:
    project: Project
    request: Request
    stack_file: StackFile
    pythons: list[str]
    ctx: Context

    def with_recipe(self, dependency: Dependency, recipe_file: RecipeFile) -> Decision:
        name = dependency.name
        version = dependency.version
        if not dependency.is_from_index:
            source = "the project takes it from a URL or a directory"
            return Decision(name, str(version) if version else None, "leave", source)
        ours = _our_version(dependency)
        if ours:
            return Decision(name, ours.public, "build", "the project keeps a wheel of ours")
        if version is None or not dependency.has_wheels:
            if version:
                chosen = str(version)
            else:
                chosen = self._choose(dependency, recipe_file)
            return Decision(name, chosen, "build", "the index has no wheel of it")
        return self._by_its_wheels(name, version)

    def without_recipe(self, dependency: Dependency) -> Decision | None:
        """Name a package that its installer would have to compile with nvcc."""
        if dependency.has_wheels or not dependency.is_from_index or self.ctx.offline:
            return None
        if dependency.version:
            version: str | None = str(dependency.version)
        else:
            version = _newest(dependency.name, dependency)
        digest = None
        if version:
            digest = download_sdist(dependency.name, version, None, self.ctx)
        if not digest:
            return None
        with tempfile.TemporaryDirectory(dir=self.ctx.cache.directory("tmp")) as scratch:
            try:
                unpack_source(stored_path(digest, self.ctx), (), Path(scratch, "tree"))
            except FetchFailed:  # an old sdist may be a zip file
                return None
            found = survey(Path(scratch, "tree"))
        if not (found.kernel_files or "torch" in found.imports):
            return None
        reason = f"`cuwheels new {dependency.name} --ref {version} --run` drafts one"
        return Decision(dependency.name, version, "no recipe", reason)

    def _by_its_wheels(self, name: str, version: Version) -> Decision:
        stack = self.stack_file.stack
        asked = requested_by(self.request)
        index = stack.torch_index if version.local else None
        self.ctx.events.stage(f"check the published wheel of {name}")
        for python in self.pythons:
            dist = published_wheel(name, version, index, python, self.request.platform, self.ctx)
            if dist is None:
                lack = f"the index has no wheel of it for Python {python}"
                return Decision(name, version.public, "build", lack)
            if asked:
                gpus = asked.gpus
            else:
                gpus = stack.on(self.request.platform).gpus
            reason = why_unfit(dist, stack, python, self.request.platform, gpus)
            if reason:
                return Decision(name, version.public, "build", f"its wheel {reason}")
            verdict = "holds no compiled code, so any torch will do"
            if dist.libraries:
                verdict = "fits"
        return Decision(name, str(version), "take", f"its wheel on the index {verdict}")

    def _choose(self, dependency: Dependency, recipe_file: RecipeFile) -> str:
        """The recipe's own version if the project allows it, since that one has been tried."""
        recipe = recipe_file.recipe
        with suppress(NoPin):
            pinned = recipe.pin_for(self.stack_file.stack).version
            if dependency.allowed.contains(pinned, prereleases=True):
                return pinned
        exact = (each.version for each in dependency.allowed if each.operator == "==")
        version = _newest(recipe.project, dependency) or next(filter(as_version, exact), None)
        if version:
            return version
        raise BadInput(
            f"No release of {dependency.name} is {dependency.allowed}.",
            f"Correct {self.project.file}.",
        )


def _newest(project: str, dependency: Dependency) -> str | None:
    return newest_of(
        dependency.allowed.filter(filter(as_version, released_versions(project, "sdist")))
    )


def _our_version(dependency: Dependency) -> Version | None:
    """The version that an earlier --write has pinned."""
    pins = [dependency.version, *(as_version(each.version) for each in dependency.allowed)]
    for version in filter(None, pins):
        tag = LocalTag.of(version)
        if tag and tag.torch:
            return version
    return None


def _gpus_for(dependency: Dependency, request: Request) -> GpuRequest | None:
    """With no --archs, the targets in that version, so that a new clone builds the same wheel."""
    ours = _our_version(dependency)
    tag = LocalTag.of(ours) if ours else None
    if request.archs or tag is None:
        return requested_by(request)
    if not tag.targets:
        return None
    return GpuRequest(tag.targets, "the project")


def _python_of(project: Project) -> str:
    usual = load_stack(DEFAULT_STACK).stack.pythons[0]
    allowed = (
        python
        for python in (usual, *(f"3.{minor}" for minor in range(10, 20)))
        if any(project.requires_python.filter(f"{python}.{patch}" for patch in range(30)))
    )
    python = project.pinned_python or next(allowed, None)
    if python:
        return check_python_version(python)
    raise BadInput(f"{project.file} allows no Python from 3.10 on.", "Name one with --python.")


def _torch_and_stack(
    project: Project, dependencies: dict[str, Dependency], python: str, request: Request
) -> tuple[Version, StackFile]:
    torch = None
    if "torch" in dependencies:
        torch = dependencies["torch"].version
    if not torch:
        raise BadInput(f"{project.file} does not install torch.", "Add the torch that you use.")
    runtime = next(
        (w.version for n, w in dependencies.items() if n.startswith("nvidia-cuda-runtime")), None
    )
    if torch.local:
        cuda = cuda_in_name(torch.local)
    else:
        cuda = cuda_on_pypi(str(torch))
    if not cuda and runtime:
        cuda = str(runtime)
    if not cuda:
        raise BadInput(
            f"{project.file} takes torch {torch}, which is not a CUDA build.",
            f"Its twin on PyPI is torch=={torch.public}. Use that on Linux.",
        )
    if not request.stacks:
        return torch, stack_for_torch(torch, cuda, python)
    stack_file = load_stack(request.stacks[0])
    build = TorchBuild(version=str(torch), cuda=cuda, commit=None)
    if len(request.stacks) > 1 or not suits_torch(stack_file.stack, build):
        raise BadInput(
            f"{project.file} takes torch {torch}, unlike --stack.",
            "Leave it out, and the project decides.",
        )
    return torch, stack_file
