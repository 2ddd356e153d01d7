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
from cuwheels.model.arch import parse_archs
from cuwheels.model.base import as_version
from cuwheels.model.platforms import HOST_PLATFORM, Platform
from cuwheels.model.recipe import ProjectRecipe
from cuwheels.model.sources import SourceChoice
from cuwheels.model.stack import check_platform, parse_pythons
from cuwheels.plan.catalog import (
    DEFAULT_STACK,
    RecipeFile,
    StackFile,
    is_path,
    load_stack,
    recipe_named,
    recipe_names,
    recipes_of,
    stack_names,
)
from cuwheels.plan.fitting import fit_source
from cuwheels.plan.lock_store import LockStore
from cuwheels.plan.lookup import find_package, source_for
from cuwheels.plan.plan import Plan, make_plan
from cuwheels.plan.proofs import with_remembered_success
from cuwheels.plan.releases import select_ref, select_tree
from cuwheels.plan.stacks import (
    cuda_torch_of,
    refuse_old_driver,
    stack_for_driver,
    stack_for_user,
    stack_for_versions,
    suits_torch,
)
from cuwheels.plan.targets import GpuRequest, requested_gpus

_OMIT = "Leave it out, and the environment decides."


@dataclass(frozen=True)
class Request:
    """What to build. Whatever is left empty follows the user's environment, or the defaults."""

    recipes: Sequence[str] = ()
    """Requirements, and files of recipes."""
    stacks: Sequence[str] = ()
    torch: str | None = None
    cuda: str | None = None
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
        fix = f"Give any requirement, or one of the recipes: {', '.join(recipe_names())}."
        raise BadInput("No package was named.", fix)
    if request.ref and request.source:
        raise BadInput("--ref and --source both name the source.", "Give only one.")
    if (request.ref or request.source) and len(request.recipes) > 1:
        raise BadInput("--ref and --source are for one recipe.", "Build one at a time.")
    plans = [plan for argument in request.recipes for plan in _plans_of(argument, request, ctx)]
    _refuse_namesakes({plan.recipe_file.path: plan.name for plan in plans}, "recipe")
    return plans


def _plans_of(argument: str, request: Request, ctx: Context) -> list[Plan]:
    recipe_file, requirement = find_package(_with_options(argument, request), ctx)
    has_option = bool(request.ref or request.source)
    if has_option and not _is_bare_name(argument) and (requirement.specifier or recipe_file.source):
        raise BadInput(f"{argument} names its own source.", "Leave out --ref and --source.")
    request = with_project_matrix(request, recipe_file)
    stack_files = _stacks(request, recipe_file)
    named = recipe_file.source or named_source(request, recipe_file, ctx)
    plans = []
    for stack_file in stack_files:
        source = named or source_for(recipe_file, requirement, stack_file.stack, ctx)
        for each, python in product(request.per_platform(), _pythons(request, stack_file)):
            gpus = requested_by(request)
            plans.append(plan_one(each, recipe_file, stack_file, python, gpus, ctx, source))
    return plans


def _with_options(argument: str, request: Request) -> str:
    """For a package with no recipe, --ref and --source are only another way to write it."""
    if not (request.ref or request.source) or not _is_bare_name(argument) or recipe_named(argument):
        return argument
    if request.source:
        return f"{argument} @ {request.source.resolve()}/"
    if not as_version(str(request.ref)):
        raise BadInput(
            f"{argument} has no recipe, so its repository is not known.",
            f"Name that, as in '{argument} @ git+URL@{request.ref}'.",
        )
    return f"{argument}=={request.ref}"


def _is_bare_name(argument: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*", argument)) and not argument.endswith(".toml")


def named_source(request: Request, recipe_file: RecipeFile, ctx: Context) -> SourceChoice | None:
    """Resolve --source or --ref. Call it once for all plans, since a branch or tree can change."""
    if request.source:
        return select_tree(recipe_file.recipe, request.source, ctx)
    if request.ref:
        return select_ref(recipe_file.recipe, request.ref, ctx)
    return None


def with_project_matrix(request: Request, recipe_file: RecipeFile) -> Request:
    """Fill in the stacks and Pythons of `[tool.cuwheels]`, where nothing else names them."""
    recipe = recipe_file.recipe
    if request.user or not isinstance(recipe, ProjectRecipe):
        return request
    stacks = [str(recipe_file.path.parent / s) if is_path(s) else s for s in recipe.stacks]
    if request.torch or request.cuda:
        stacks = []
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
    stack = stack_file.stack.on(platform)
    source = source or recipe_file.source or SourceChoice.of(recipe_file.recipe.pin_for(stack))
    source = fit_source(recipe_file, source, stack, platform, request.variant, ctx)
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
    return with_remembered_success(plan, ctx)


def _stacks(request: Request, recipe_file: RecipeFile | None = None) -> list[StackFile]:
    if request.torch or request.cuda:
        return [_stack_for_versions(request)]
    if request.stacks:
        return _named_stacks(request)
    if request.user:
        return [stack_for_user(request.user)]
    if recipe_file:
        usual = usual_stack(recipe_file)
    else:
        usual = load_stack(DEFAULT_STACK)
    return [stack_for_driver(usual, request.driver) if request.driver else usual]


def _stack_for_versions(request: Request) -> StackFile:
    if request.stacks:
        fix = "Give only one, and see that CUWHEELS_STACK is not set."
        raise BadInput("--stack names the torch and the CUDA, as --torch and --cuda do.", fix)
    user = request.user
    if user and request.torch:
        raise BadInput(f"{user.executable} has its own torch, so --torch cannot apply.", _OMIT)
    if user:
        torch = user.packages.get("torch", cuda_torch_of(user).version)
        stack_file = stack_for_versions(torch, request.cuda, user.python)
        if not suits_torch(stack_file.stack, cuda_torch_of(user)):
            raise BadInput(f"The torch in {user.executable} is for another CUDA.", _OMIT)
        return stack_file
    python = next(iter(named_pythons(request)), None)
    return stack_for_versions(request.torch, request.cuda, python)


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
    return parse_pythons(request.pythons)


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
