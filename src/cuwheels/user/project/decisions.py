"""Deciding, for one package of a project, whether it is built or taken as it is."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name

from cuwheels.context import Context
from cuwheels.errors import BadInput, CuwheelsError, FetchFailed, Stopped
from cuwheels.fetch.http import local_path
from cuwheels.fetch.sources import store_location
from cuwheels.model.base import as_version
from cuwheels.model.local_tag import LocalTag
from cuwheels.model.packages import package_named
from cuwheels.model.pylock import ResolvedPackage
from cuwheels.model.requirement import Location, PackageRequirement
from cuwheels.plan.catalog import RecipeFile, StackFile
from cuwheels.plan.lookup import recipe_for_requirement, source_for
from cuwheels.plan.plan import Plan
from cuwheels.plan.planner import Request, plan_one, requested_by
from cuwheels.plan.releases import sdist_of
from cuwheels.plan.source_tree.metadata import NO_VERSION
from cuwheels.plan.source_tree.survey import Survey, survey, survey_archive
from cuwheels.plan.targets import GpuRequest
from cuwheels.user.project.files import Project
from cuwheels.user.project.kept import KeptPins, our_tag
from cuwheels.user.project.reading import is_stand_in
from cuwheels.user.project.upstream import judge_wheel, url_of
from cuwheels.user.project.urls import WrittenUrls

Action = Literal["build", "take", "leave", "failed"]


@dataclass(frozen=True)
class Decision:
    package: ResolvedPackage
    action: Action
    reason: str
    plans: Sequence[Plan] = ()
    is_doubtful: bool = False
    """It is left alone, though it may not work."""

    @property
    def version(self) -> str | None:
        if self.plans:
            return self.plans[0].pin.version
        return self.package.version


@dataclass(frozen=True)
class Decider:
    project: Project
    kept: KeptPins
    urls: WrittenUrls
    request: Request
    stack_file: StackFile
    pythons: Sequence[str]
    recipes: dict[str, RecipeFile]
    """By the name of each wheel that they give."""
    skip: Collection[str]
    force: Collection[str]
    ctx: Context

    def decide(self, package: ResolvedPackage) -> Decision | None:
        """Return None for a package that is no CUDA extension."""
        if package.name in self.skip:
            return Decision(package, "leave", "--skip names it")
        decision = None
        try:
            decision = self._decision(package)
            if decision and decision.action == "build":
                return replace(decision, plans=self._plans(package))
        except Stopped:
            raise
        except CuwheelsError as error:
            reason = f"{error.message} {error.fix}"
            if decision:
                reason = f"it needs a build, since {decision.reason}. {reason}"
            return Decision(package, "failed", reason)
        return decision

    def _decision(self, package: ResolvedPackage) -> Decision | None:
        location = package.location
        if location and Path(location.url) in self.project.own_directories:
            return self._for_own_package(package, Path(location.url))
        if package.name in self.force:
            return Decision(package, "build", "--force names it")
        if self._is_kept(package):
            return Decision(package, "build", "the project keeps a wheel of ours")
        lacking = [
            each for each in self.pythons if not package.wheel_for(each, self.request.platform)
        ]
        has_recipe = package.name in self.recipes
        if not lacking:
            return (
                self._by_its_wheels(package) if has_recipe or _is_tied_to_torch(package) else None
            )
        if not (has_recipe or self._is_extension(package)):
            return None
        if location:
            return Decision(package, "build", f"it comes from {location.public}")
        return Decision(package, "build", f"the index has no wheel of it for Python {lacking[0]}")

    def _for_own_package(self, package: ResolvedPackage, directory: Path) -> Decision | None:
        may_compile = any((directory / name).exists() for name in ("setup.py", "CMakeLists.txt"))
        if not (may_compile and survey(directory).is_extension):
            return None
        reason = f"it is part of the project. `cuwheels build {directory}` builds it"
        return Decision(package, "leave", reason, is_doubtful=True)

    def _is_kept(self, package: ResolvedPackage) -> bool:
        """Whether the project pins a wheel of ours, or its lock names one that is gone."""
        urls = [str(wheel.url) for wheel in package.wheels]
        is_gone = any(url.startswith("file:") and not local_path(url).exists() for url in urls)
        return package.name in self.kept.versions or (is_gone and bool(self._tag_of(package)))

    def _tag_of(self, package: ResolvedPackage) -> LocalTag | None:
        version = self.kept.versions.get(package.name) or as_version(package.version or "")
        return our_tag(version) if version else None

    def _is_extension(self, package: ResolvedPackage) -> bool:
        location = package.location
        if location and location.kind == "directory":
            found = survey(Path(location.url, location.subdirectory))
        elif location or package.sdist:
            found = self._survey(package)
        else:
            return False
        if found.metadata.requires is None and not found.is_extension:
            self.ctx.events.note(
                f"Only its build knows what {package.name} requires, so that was not looked at."
            )
        return found.is_extension

    def _survey(self, package: ResolvedPackage) -> Survey:
        def read() -> Survey:
            location = self._with_login(package.location or self._sdist_location(package))
            stored = store_location(location, self.ctx)
            return survey_archive(stored.archive, location.subdirectory, self.ctx)

        question = ["package", repr([package.location, package.sdist])]
        return self.ctx.cache.remembered(question, Survey, read)

    def _sdist_location(self, package: ResolvedPackage) -> Location:
        assert package.sdist
        url = url_of(package.sdist, package, self.ctx)
        return Location("archive", url, sha256=package.sdist.sha256)

    def _with_login(self, location: Location) -> Location:
        return replace(location, url=self.urls.with_login(location.url))

    def _by_its_wheels(self, package: ResolvedPackage) -> Decision:
        platform = self.request.platform
        stack = self.stack_file.stack.on(platform)
        asked = requested_by(self.request)
        tag = self._tag_of(package)
        gpus = (asked and asked.gpus) or (tag and tag.targets) or stack.gpus
        for python in self.pythons:
            wheel = package.wheel_for(python, platform)
            assert wheel
            if wheel.url:
                wheel = replace(wheel, url=self.urls.with_login(wheel.url))
            try:
                fit = judge_wheel(package, wheel, stack, python, platform, gpus, self.ctx)
            except FetchFailed as error:
                reason = f"its wheel could not be checked. {error.message}"
                return Decision(package, "leave", reason.rstrip("."), is_doubtful=True)
            if fit.fault and package.is_named_wheel:
                reason = f"the wheel that the project names {fit.fault}. --force builds its release"
                return Decision(package, "leave", reason, is_doubtful=True)
            if fit.fault:
                return Decision(package, "build", f"its wheel {fit.fault}")
        if fit.has_libraries:
            return Decision(package, "take", "its wheel fits")
        if package.version == NO_VERSION:
            reason = "that release is only a placeholder, with no compiled code"
            return Decision(package, "leave", reason, is_doubtful=True)
        if package.name in self.recipes and fit.has_cuda_sources:
            return Decision(package, "build", "its wheel compiles the kernels on first use")
        return Decision(package, "take", "its wheel holds no compiled code, so any torch will do")

    def _plans(self, package: ResolvedPackage) -> list[Plan]:
        requirement = self._requirement(package)
        if requirement.location:
            requirement = replace(requirement, location=self._with_login(requirement.location))
        given = list(self.recipes.values())
        recipe_file = recipe_for_requirement(requirement, self.ctx, given)
        source = source_for(recipe_file, requirement, self.stack_file.stack, self.ctx)
        tag = self._tag_of(package)
        if tag and not requirement.location and source and source.label != tag.label:
            raise BadInput(
                f"Its wheel was built from another source than the release, labelled {tag.label}.",
                "Put that source into the project, in place of the wheel's pin.",
            )
        gpus = self._gpus(tag if self._is_kept(package) else None)
        return [
            plan_one(self.request, recipe_file, self.stack_file, python, gpus, self.ctx, source)
            for python in self.pythons
        ]

    def _gpus(self, kept: LocalTag | None) -> GpuRequest | None:
        """With no --archs, a kept wheel's own, so that a new clone builds the same."""
        if self.request.archs or kept is None:
            return requested_by(self.request)
        return GpuRequest(kept.targets, "the project") if kept.targets else None

    def _requirement(self, package: ResolvedPackage) -> PackageRequirement:
        """Ask for exactly the project's source. An sdist on its own index may not be PyPI's."""
        if not package.location and package.name in self.kept.sources:
            return PackageRequirement(package.name, location=self.kept.sources[package.name])
        release = package.requirement
        sdist = package.sdist
        if package.location or sdist is None or is_stand_in(sdist):
            return release
        recipe_file = self.recipes.get(package.name)
        if recipe_file and canonicalize_name(recipe_file.recipe.project) != package.name:
            return release
        digest = sdist.sha256
        if digest is None:
            location = self._with_login(self._sdist_location(package))
            digest = store_location(location, self.ctx).location.sha256
        if recipe_file and digest in (pin.sdist_sha256 for pin in recipe_file.recipe.pin):
            return release
        if digest == sdist_of(package.name, str(release.version), self.ctx):
            return release
        return PackageRequirement(package.name, location=self._sdist_location(package))


def _is_tied_to_torch(package: ResolvedPackage) -> bool:
    """Whether its wheels are known to be made for one torch each, though it has no recipe."""
    local_tag = str(package.version).partition("+")[2]
    return bool(re.search(r"torch\d|pt\d", local_tag) or package_named(package.name).wheels)
