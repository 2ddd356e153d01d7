"""Turning a user's request into plans, in the order that they are built."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from cuwheels import machine
from cuwheels.context import Context
from cuwheels.envs.toolkit import ask_toolkit
from cuwheels.envs.userenv.environment import UserEnv
from cuwheels.errors import BadInput, CuwheelsError, Unsuited
from cuwheels.fetch.sources import select_ref, select_tree
from cuwheels.model.arch import parse_archs
from cuwheels.model.base import as_version
from cuwheels.model.platforms import HOST_PLATFORM, Platform
from cuwheels.model.recipe import ProjectRecipe
from cuwheels.model.sources import SourceChoice
from cuwheels.model.stack import check_platform, check_python_version
from cuwheels.plan.catalog import (
    DEFAULT_STACK,
    RecipeFile,
    StackFile,
    is_path,
    load_stack,
    recipe_names,
    recipes_of,
    stack_names,
)
from cuwheels.plan.lock_store import LockStore
from cuwheels.plan.plan import Plan, make_plan
from cuwheels.plan.source_tree.repository import directory_named, find_recipe
from cuwheels.plan.stacks import (
    cuda_torch_of,
    refuse_old_driver,
    stack_for_driver,
    stack_for_user,
    suits_torch,
)
from cuwheels.plan.targets import GpuRequest, requested_gpus

_OMIT = "Leave it out, and the environment decides."


@dataclass(frozen=True)
class Request:
    """What to build. Whatever is left empty follows the user's environment, or the defaults."""

    recipes: Sequence[str] = ()
    stacks: Sequence[str] = ()
    pythons: Sequence[str] = ()
    archs: str | None = None
    arch_variable: str | None = None
    """The value of TORCH_CUDA_ARCH_LIST, unless it is to be ignored."""
    variant: str = ""
    ref: str | None = None
    source: Path | None = None
    user: UserEnv | None = None
    build_number: int = 0
    driver: int | None = None
    """The oldest driver that the wheels must run on."""
    platforms: Sequence[Platform] = (HOST_PLATFORM,)

    def per_platform(self) -> list["Request"]:
        return [replace(self, platforms=[platform]) for platform in self.platforms]

    @property
    def platform(self) -> Platform:
        """The platform of a request that has only one."""
        (platform,) = self.platforms
        return platform

    @property
    def is_pinned(self) -> bool:
        """Whether every source is one that a recipe pins."""
        return not (self.ref or self.source) and not any(
            directory_named(each) or split_version(each)[1] for each in self.recipes
        )


@dataclass(frozen=True)
class Skipped:
    """A recipe that could not be planned."""

    recipe: str
    stack: str
    python: str
    error: CuwheelsError

    def __str__(self) -> str:
        return f"Skipped {self.recipe} on {self.stack}, Python {self.python}: {self.error}"


def plan_named(request: Request, ctx: Context) -> list[Plan]:
    if not request.recipes:
        raise BadInput("No recipe was named.", f"Choose from: {', '.join(recipe_names())}.")
    if request.ref and request.source:
        raise BadInput("--ref and --source both name the source.", "Give only one.")
    if (request.ref or request.source) and len(request.recipes) > 1:
        raise BadInput("--ref and --source are for one recipe.", "Build one at a time.")
    plans = [plan for argument in request.recipes for plan in _plans_of(argument, request, ctx)]
    _refuse_namesakes({plan.recipe_file.path: plan.name for plan in plans}, "recipe")
    return plans


def _plans_of(argument: str, request: Request, ctx: Context) -> list[Plan]:
    name, version = split_version(argument)
    recipe_file = find_recipe(name, ctx)
    if sum(map(bool, (version, recipe_file.source, request.ref or request.source))) > 1:
        raise BadInput(f"{argument} names its own source.", "Leave out --ref and --source.")
    request = with_project_matrix(replace(request, ref=version or request.ref), recipe_file)
    stack_files = _stacks(request, recipe_file)
    source = named_source(request, recipe_file, ctx)
    return [
        plan_one(each, recipe_file, stack_file, python, requested_by(request), ctx, source)
        for stack_file in stack_files
        for each in request.per_platform()
        for python in _pythons(request, stack_file)
    ]


def named_source(request: Request, recipe_file: RecipeFile, ctx: Context) -> SourceChoice | None:
    """Resolve --source or --ref. Call it once for all plans, since a branch or tree can change."""
    if request.source:
        return select_tree(recipe_file.recipe, request.source, ctx)
    if request.ref:
        return select_ref(recipe_file.recipe, request.ref, ctx)
    return None


def split_version(argument: str) -> tuple[str, str | None]:
    """Read NAME==VERSION."""
    match = re.fullmatch(r"\s*([\w.-]+)\s*([<>=!~]=?=?)\s*([^/]*?)\s*", argument)
    if match and (match[2] != "==" or not as_version(match[3]) or "+" in match[3]):
        raise BadInput(f"'{argument}' is not one release.", f"Write it like {match[1]}==1.2.3.")
    return (match[1], match[3]) if match else (argument, None)


def with_project_matrix(request: Request, recipe_file: RecipeFile) -> Request:
    """Fill in the stacks and Pythons of `[tool.cuwheels]`, where nothing else names them."""
    recipe = recipe_file.recipe
    if request.user or not isinstance(recipe, ProjectRecipe):
        return request
    stacks = [str(recipe_file.path.parent / s) if is_path(s) else s for s in recipe.stacks]
    return replace(
        request, stacks=request.stacks or stacks, pythons=request.pythons or recipe.pythons
    )


def plan_all(request: Request, ctx: Context) -> list[Plan | Skipped]:
    """Plan every recipe of each stack, after those that it depends on."""
    if request.ref or request.source or request.variant:
        fix = "Name it, or leave them out."
        raise BadInput("--ref, --source and --variant are for one recipe.", fix)
    gpus = requested_by(request)
    found: list[Plan | Skipped] = []
    for stack_file, each in product(_stacks(request), request.per_platform()):
        for recipe_file, python in product(recipes_of(stack_file), _pythons(request, stack_file)):
            # The other packages need the whole of torch, whatever GPUs they are for.
            wanted = None if recipe_file.recipe.is_torch else gpus
            try:
                found.append(plan_one(each, recipe_file, stack_file, python, wanted, ctx))
            except BadInput as error:
                found.append(Skipped(recipe_file.name, stack_file.name, python, error))
    return found


def plan_suitable(request: Request, ctx: Context) -> tuple[list[Plan], list[Skipped]]:
    """Like `plan_all`, but a recipe may be skipped only for want of a pin, a Python or a GPU."""
    found = plan_all(request, ctx)
    plans = [each for each in found if isinstance(each, Plan)]
    skipped = [each for each in found if isinstance(each, Skipped)]
    for skip in skipped:
        if not isinstance(skip.error, Unsuited):
            raise skip.error
    if skipped and not plans:
        raise BadInput(f"No recipe can be planned. {skipped[0].error}", "Check the options.")
    return plans, skipped


def plan_release(request: Request, ctx: Context) -> list[Plan]:
    """Plan the named recipes. With none, plan all that suit the stack, and note the others."""
    if request.recipes:
        return plan_named(request, ctx)
    plans, skipped = plan_suitable(request, ctx)
    for each in skipped:
        ctx.events.note(str(each))
    return plans


def plan_one(
    request: Request,
    recipe_file: RecipeFile,
    stack_file: StackFile,
    python: str,
    gpus: GpuRequest | None,
    ctx: Context,
    source: SourceChoice | None = None,
) -> Plan:
    platform = request.platform
    check_platform(stack_file.stack, platform)
    for each in filter(None, [recipe_file, stack_file.torch_recipe()]):
        each.recipe.applied(stack_file.stack, platform).check_platform(platform)
    if request.driver:
        refuse_old_driver(stack_file, request.driver)
    lock = LockStore(stack_file, platform, recipe_file).read_or_inherit(platform.toolchain_lock)
    plan = make_plan(
        recipe_file,
        stack_file,
        gpus,
        python,
        source,
        toolkit=ask_toolkit(lock, ctx) if lock else None,
        variant=request.variant,
        build_number=request.build_number,
        platform=platform,
    )
    if request.driver and plan.driver and request.driver < plan.driver:
        raise BadInput(
            f"{plan.name} would serve a GPU by PTX, which needs driver {plan.driver}, "
            f"not {request.driver}.",
            "Name other GPUs, or make a stack with an older toolkit: see `cuwheels lock --help`.",
        )
    return plan


def _stacks(request: Request, recipe_file: RecipeFile | None = None) -> list[StackFile]:
    if request.stacks:
        return _named_stacks(request)
    if request.user:
        return [stack_for_user(request.user)]
    if recipe_file:
        usual = usual_stack(recipe_file)
    else:
        usual = load_stack(DEFAULT_STACK)
    return [stack_for_driver(usual, request.driver) if request.driver else usual]


def _named_stacks(request: Request) -> list[StackFile]:
    user = request.user
    loaded = map(load_stack, request.stacks)
    named = list({each.path: each for each in loaded}.values())  # `newest` may be one of the others
    _refuse_namesakes({each.path: each.name for each in named}, "stack")
    if user and not all(suits_torch(each.stack, cuda_torch_of(user)) for each in named):
        torch = user.cuda_torch().version
        raise BadInput(f"{user.executable} has torch {torch}, unlike --stack.", _OMIT)
    return named


def named_pythons(request: Request) -> list[str]:
    words = [word for text in request.pythons for word in re.split(r"[,;\s]+", text.strip())]
    return list(dict.fromkeys(map(check_python_version, words)))


def _pythons(request: Request, stack_file: StackFile) -> list[str]:
    named = named_pythons(request)
    user = request.user
    if user and named not in ([], [user.python]):
        raise BadInput(f"{user.executable} is Python {user.python}, unlike --python.", _OMIT)
    return named or [user.python if user else stack_file.stack.pythons[0]]


def requested_by(request: Request) -> GpuRequest | None:
    """The GPUs that the user named. For their own environment, this machine's are the default."""
    named = requested_gpus(request.archs, request.arch_variable, machine.gpu_capabilities)
    if named or not request.user:
        return named
    capabilities = machine.gpu_capabilities()
    if not capabilities:
        return None
    return GpuRequest(parse_archs(" ".join(capabilities)), "this machine")


def _refuse_namesakes(names: dict[Path, str], kind: str) -> None:
    """Refuse two files of one name, whose wheels would replace each other."""
    first: dict[str, Path] = {}
    for path, name in names.items():
        if first.setdefault(name, path).resolve() != path.resolve():
            raise BadInput(
                f"{first[name]} and {path} are both the {kind} {name}.",
                "Build them with two commands, each with its own --out.",
            )


def usual_stack(recipe_file: RecipeFile) -> StackFile:
    """The stack to use if none is named. For torch itself, it is the one that builds torch."""
    stacks = map(load_stack, stack_names() if recipe_file.recipe.is_torch else [])
    building_it = (each for each in stacks if each.stack.torch_recipe == recipe_file.name)
    return next(building_it, None) or load_stack(DEFAULT_STACK)
