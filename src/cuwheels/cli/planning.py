"""The options that say what to build, and turning them into plans."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from cuwheels import machine
from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.errors import BadInput, Unsuited
from cuwheels.inputs.cuda_home import ask_toolkit
from cuwheels.inputs.environment import Environment, read_environment
from cuwheels.inputs.other_source import select_ref, select_tree
from cuwheels.pipeline.build_all import recipes_of
from cuwheels.pipeline.for_environment import stack_for_environment, suits, torch_of
from cuwheels.plan import (
    GpuRequest,
    Plan,
    Selection,
    check_python_version,
    make_plan,
    requested_gpus,
)
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.catalog import (
    DEFAULT_STACK,
    RecipeFile,
    StackFile,
    load_recipe,
    load_stack,
    recipe_names,
    stack_names,
)
from cuwheels.spec.document import load_toml
from cuwheels.spec.facts import Toolkit
from cuwheels.spec.lock import Lock

_OMIT = "Leave it out, and the environment decides."


@dataclass(frozen=True)
class Skipped:
    recipe: str
    stack: str
    python: str
    reason: str

    def __str__(self) -> str:
        return f"Skipped {self.recipe} on {self.stack}, Python {self.python}: {self.reason}"


@Parameter(name="*")
@dataclass(frozen=True)
class What:
    stack: Annotated[
        tuple[str, ...],
        Parameter(help=f"A stack's name or file; repeat for more. By default, {DEFAULT_STACK}."),
    ] = ()
    python: Annotated[
        tuple[str, ...],
        Parameter(help="Python versions, such as 3.12,3.13. By default, the stack's first."),
    ] = ()
    archs: options.ArchsOption = None
    variant: Annotated[str, Parameter(help="A named trim or extension of the recipe.")] = ""
    ref: options.RefOption = None
    source: Annotated[Path | None, Parameter(help="Build this local tree, as it is now.")] = None
    env: Annotated[
        str | None,
        Parameter(
            help="Build for the torch and Python of this interpreter, and for this machine's GPUs."
        ),
    ] = None
    build_number: Annotated[
        int,
        Parameter(
            help="Lets a rebuild stand beside a published wheel of the same version.",
            validator=validators.Number(gte=0),
        ),
    ] = 0
    reads_environment: Annotated[bool, Parameter(parse=False)] = True

    def environment(self) -> Environment | None:
        return read_environment(self.env) if self.env else None

    def plans(
        self, recipes: Sequence[str], environment: Environment | None, cache: Cache
    ) -> list[Plan]:
        if not recipes:
            raise BadInput("No recipe was named.", f"Choose from: {', '.join(recipe_names())}.")
        if self.ref and self.source:
            raise BadInput("--ref and --source both name the source.", "Give only one.")
        if (self.ref or self.source) and len(recipes) > 1:
            raise BadInput("--ref and --source are for one recipe.", "Build one at a time.")
        is_chosen = bool(self.stack or environment)
        plans = [
            self.plan(recipe, stack_file, python, environment, cache)
            for recipe in [load_recipe(name) for name in recipes]
            for stack_file in (self.stacks(environment) if is_chosen else [_usual_stack(recipe)])
            for python in self.pythons(stack_file, environment)
        ]
        _refuse_namesakes({plan.recipe_file.path: plan.name for plan in plans}, "recipe")
        return plans

    def plan(
        self,
        recipe: RecipeFile,
        stack_file: StackFile,
        python: str,
        environment: Environment | None,
        cache: Cache,
    ) -> Plan:
        request, source = self.gpus(environment), self._source(recipe, cache)
        toolkit = _installed_toolkit(stack_file, cache)
        plan = make_plan(recipe, stack_file, request, python, source, toolkit, self.variant)
        return replace(plan, build_number=self.build_number)

    def every_plan(self, cache: Cache) -> tuple[list[Plan], list[Skipped]]:
        """Of each recipe that has a pin for the stack and serves one of its GPUs."""
        self.require_pins()
        plans, skipped = [], []
        for stack_file in self.stacks(None):
            for recipe, python in product(recipes_of(stack_file), self.pythons(stack_file, None)):
                try:
                    plans.append(self.plan(recipe, stack_file, python, None, cache))
                except Unsuited as error:
                    skipped.append(Skipped(recipe.name, stack_file.name, python, error.message))
        if skipped and not plans:
            raise BadInput(f"No recipe can be planned. {skipped[0].reason}", "Check the options.")
        return plans, skipped

    def require_pins(self) -> None:
        if self.ref or self.source or self.variant:
            raise BadInput(
                "--ref, --source and --variant are for one recipe.", "Name it, or leave them out."
            )

    def stacks(self, environment: Environment | None) -> list[StackFile]:
        if environment and not self.stack:
            return [stack_for_environment(environment)]
        named = [load_stack(name) for name in dict.fromkeys(self.stack or [DEFAULT_STACK])]
        _refuse_namesakes({each.path: each.name for each in named}, "stack")
        if environment and not all(suits(each.stack, torch_of(environment)) for each in named):
            torch = torch_of(environment).version
            raise BadInput(f"{environment.executable} has torch {torch}, unlike --stack.", _OMIT)
        return named

    def pythons(self, stack_file: StackFile, environment: Environment | None) -> list[str]:
        words = [word for text in self.python for word in re.split(r"[,;\s]+", text.strip())]
        named = list(dict.fromkeys(map(check_python_version, words)))
        if environment and named not in ([], [environment.python]):
            where = environment.executable
            raise BadInput(f"{where} is Python {environment.python}, unlike --python.", _OMIT)
        return named or [environment.python if environment else stack_file.stack.pythons[0]]

    def gpus(self, environment: Environment | None) -> GpuRequest | None:
        variable = os.environ.get("TORCH_CUDA_ARCH_LIST") if self.reads_environment else None
        request = requested_gpus(self.archs, variable, machine.gpu_capabilities)
        if request is None and environment and (own := machine.gpu_capabilities()):
            return GpuRequest(parse_archs(" ".join(own)), "this machine")
        return request

    def _source(self, recipe_file: RecipeFile, cache: Cache) -> Selection | None:
        if self.source:
            return select_tree(recipe_file.recipe, self.source, cache)
        return select_ref(recipe_file.recipe, self.ref, cache) if self.ref else None


DEFAULTS = What()


def _refuse_namesakes(names: dict[Path, str], kind: str) -> None:
    """Their wheels would get one file name, and replace each other."""
    first: dict[str, Path] = {}
    for path, name in names.items():
        if first.setdefault(name, path).resolve() != path.resolve():
            raise BadInput(
                f"{first[name]} and {path} are both the {kind} {name}.",
                "Build them with two commands, each with its own --out.",
            )


def _usual_stack(recipe_file: RecipeFile) -> StackFile:
    """torch's own wheel belongs with the wheels that are built against it."""
    stacks = map(load_stack, stack_names() if recipe_file.recipe.is_torch else [])
    own = (each for each in stacks if each.stack.torch_recipe == recipe_file.name)
    return next(own, None) or load_stack(DEFAULT_STACK)


def _installed_toolkit(stack_file: StackFile, cache: Cache) -> Toolkit | None:
    path = stack_file.lock_path("toolchain")
    return ask_toolkit(load_toml(path, Lock), cache) if path.exists() else None
