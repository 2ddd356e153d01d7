"""Planning a project: its Python, its torch, and a decision for each of its CUDA extensions."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from cuwheels.context import Context
from cuwheels.errors import BadInput, Unresolvable
from cuwheels.model.facts import comes_with_torch
from cuwheels.model.stack import check_python_version
from cuwheels.plan.catalog import (
    DEFAULT_STACK,
    RecipeFile,
    load_recipe,
    load_stack,
    recipe_names,
)
from cuwheels.plan.plan import Plan
from cuwheels.plan.planner import Request, named_pythons
from cuwheels.plan.stacks import (
    parse_torch,
    refuse_old_driver,
)
from cuwheels.plan.uv_resolver import resolver_for
from cuwheels.user.project.decisions import Decider, Decision
from cuwheels.user.project.files import (
    PYPROJECT,
    Kind,
    Project,
    find_project,
    read_pyproject,
    table_at,
)
from cuwheels.user.project.kept import KeptPins, read_kept_pins
from cuwheels.user.project.lock_readers import read_poetry_lock, read_pylock
from cuwheels.user.project.pins import WheelPins
from cuwheels.user.project.pip_reader import (
    read_conda_project,
    read_environment,
    read_requirements,
    read_setup,
)
from cuwheels.user.project.reading import Choice, Question, links_to_recipes
from cuwheels.user.project.torch_choice import torch_and_stack, with_best_torch
from cuwheels.user.project.urls import WrittenUrls
from cuwheels.user.project.uv_reader import read_uv_project

READERS: dict[Kind, Callable[[Question], list[Choice]]] = {
    "uv": read_uv_project,
    "pylock": read_pylock,
    "poetry": read_poetry_lock,
    "requirements": read_requirements,
    "conda": read_conda_project,
    "setup": read_setup,
}
ARCH_VARIABLE = "TORCH_CUDA_ARCH_LIST"
# In the order in which they are tried, after the default stack's.
PYTHONS = ("3.11", "3.10", "3.13", "3.14", "3.15")


@dataclass(frozen=True)
class ProjectRequest:
    path: Path
    extras: Sequence[str] = ()
    skip: Sequence[str] = ()
    force: Sequence[str] = ()


@dataclass(frozen=True)
class ProjectPlan:
    project: Project
    torch: Version
    pythons: list[str]
    decisions: list[Decision]

    @property
    def plans(self) -> list[Plan]:
        """One recipe may give several of the project's packages."""
        plans = (plan for decision in self.decisions for plan in decision.plans)
        return list({(plan.name, plan.python): plan for plan in plans}.values())

    @property
    def has_failure(self) -> bool:
        return any(decision.action == "failed" for decision in self.decisions)

    @property
    def wheelhouse(self) -> Path:
        """Where the project's wheels go, unless the user says otherwise."""
        return (self.project.listing or self.project.file).with_name("wheelhouse")

    def pins_for(self, wheels: Sequence[Path]) -> WheelPins:
        locations = {plan.recipe.wheel_name: plan.source.location for plan in self.plans}
        sources = {name: location for name, location in locations.items() if location}
        return WheelPins(self.project, wheels, self.pythons, self.plans[0].platform, sources)


def plan_project(asked: ProjectRequest, request: Request, ctx: Context) -> ProjectPlan:
    if request.user or request.ref or request.source or request.variant:
        raise BadInput(
            "The project decides the torch and the versions.",
            "Leave out --env, --install, --quick, --ref, --source and --variant.",
        )
    if len(request.platforms) > 1:
        raise BadInput("A project is built for one platform at a time.", "Name only one.")
    project = find_project(asked.path, ctx)
    kept = read_kept_pins(project)
    recipes = {
        name: each
        for each in map(load_recipe, [*recipe_names(), *request.recipes])
        for name in each.recipe.wheel_names
    }
    python, choices = _read(project, kept, asked, request, list(recipes.values()), ctx)
    choice = with_best_torch(choices, project, request, ctx)
    torch, stack_file = torch_and_stack(project, choice, python, request)
    if request.driver:
        refuse_old_driver(stack_file, request.driver)
    packages = sorted(choice.packages, key=lambda package: package.name)
    names = [package.name for package in packages]
    skip = _among(asked.skip, names, "--skip")
    force = _among(asked.force, names, "--force")
    pythons = named_pythons(request) or [python]
    request = replace(request, arch_variable=request.arch_variable or _projects_archs(project))
    urls = WrittenUrls.of(project)
    decider = Decider(project, kept, urls, request, stack_file, pythons, recipes, skip, force, ctx)
    decisions = (
        decider.decide(each)
        for each in packages
        if each.location or not comes_with_torch(each.name)
    )
    return ProjectPlan(project, torch, pythons, list(filter(None, decisions)))


def _read(
    project: Project,
    kept: KeptPins,
    asked: ProjectRequest,
    request: Request,
    recipes: list[RecipeFile],
    ctx: Context,
) -> tuple[str, list[Choice]]:
    """Read the project for the first Python that its packages have wheels for."""
    own_recipes = [each for each in recipes if not each.is_included]
    torch = parse_torch(request.torch) if request.torch else None
    failures = []
    for python, patch in _pythons_of(project, request):
        with (
            resolver_for(python, request.platform, ctx, patch) as resolver,
            links_to_recipes(own_recipes, ctx) as links,
        ):
            question = Question(project, kept, resolver, asked.extras, torch, own_recipes, links)
            try:
                return python, READERS[project.kind](question)
            except Unresolvable as error:
                failures.append(
                    Unresolvable(error.message, f"Check the versions in {project.file}.")
                )
                if not re.search(r"ABI\s+tag|Python\s+(version|implementation)", error.message):
                    break
    raise failures[-1]


def _pythons_of(project: Project, request: Request) -> list[tuple[str, str]]:
    """The Pythons to try, each with a patch release that the project allows."""
    pinned = read_environment(project.file).python if project.kind == "conda" else None
    named = next(iter(named_pythons(request)), None) or pinned or project.pinned_python
    usual = load_stack(DEFAULT_STACK).stack.pythons[0]
    found = []
    for python in [check_python_version(named)] if named else [usual, *PYTHONS]:
        patch = project.allowed_patch(python)
        if patch:
            found.append((python, patch))
    if not found:
        raise BadInput(
            f"{project.file} allows no Python {named or 'from 3.10 on'}.",
            "Name one that it allows with --python.",
        )
    return found


def _among(given: Sequence[str], names: list[str], option: str) -> set[str]:
    wanted = {str(canonicalize_name(word)) for text in given for word in text.split(",")}
    for name in wanted - set(names):
        raise BadInput(f"The project does not install {name}.", f"Correct {option}.")
    return wanted


def _projects_archs(project: Project) -> str | None:
    """The GPUs that the project's own settings give to builds."""
    tables: list[object] = []
    if project.kind == "conda":
        tables = [read_environment(project.file).variables]
    elif project.kind == "uv":
        document = read_pyproject(project.members[0] / PYPROJECT)
        tables = list(table_at(document, "tool", "uv", "extra-build-variables").values())
    values = (table_at(table).get(ARCH_VARIABLE) for table in tables)
    return " ".join(str(value) for value in values if value) or None
