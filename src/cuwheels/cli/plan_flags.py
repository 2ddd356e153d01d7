"""The options that say what to build."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter, validators

from cuwheels.cli import options
from cuwheels.envs.userenv.environment import read_user_env
from cuwheels.errors import BadInput
from cuwheels.model.facts import driver_branch
from cuwheels.model.platforms import HOST_PLATFORM, parse_platforms
from cuwheels.plan.catalog import DEFAULT_STACK
from cuwheels.plan.planner import Request


@Parameter(name="*", group=Group("What to build", sort_key=1))
@dataclass(frozen=True)
class PlanFlags:
    stack: Annotated[
        tuple[str, ...],
        Parameter(
            help=f"A stack's name or file, or newest; repeat for more. Default: {DEFAULT_STACK}.",
            env_var="CUWHEELS_STACK",
        ),
    ] = ()
    torch: Annotated[
        str | None,
        Parameter(
            help="The torch to build for, such as 2.11.0 or 2.11.0+cu128, in place of --stack."
        ),
    ] = None
    cuda: Annotated[
        str | None,
        Parameter(help="The CUDA toolkit, such as 12.8. By default, one that suits torch."),
    ] = None
    python: Annotated[
        tuple[str, ...],
        Parameter(help="Python versions, such as 3.12,3.14t. By default, the stack's first."),
    ] = ()
    platform: options.PlatformsOption = ()
    archs: options.ArchsOption = None
    variant: Annotated[str, Parameter(help="Build a variant, such as `inference`.")] = ""
    ref: options.RefOption = None
    source: Annotated[Path | None, Parameter(help="Build this local tree, as it is now.")] = None
    env: Annotated[
        str | None,
        Parameter(
            help="Build for the torch and Python of this interpreter, and for this machine's GPUs."
        ),
    ] = None
    driver: Annotated[
        str | None, Parameter(help="The oldest driver to run on, such as 550. It picks the CUDA.")
    ] = None
    build_number: Annotated[
        int,
        Parameter(
            help="Number this wheel, to publish it after another of the same version.",
            validator=validators.Number(gte=0),
        ),
    ] = 0

    def request(self, recipes: Sequence[str], reads_variable: bool = True) -> Request:
        platforms = parse_platforms(self.platform)
        if self.env and platforms != [HOST_PLATFORM]:
            fix = "Leave out --platform, or else --env, --install and --quick."
            raise BadInput(f"{self.env} runs on {HOST_PLATFORM.name}.", fix)
        return Request(
            recipes=recipes,
            stacks=self.stack,
            torch=self.torch,
            cuda=self.cuda,
            pythons=self.python,
            archs=self.archs,
            arch_variable=os.environ.get("TORCH_CUDA_ARCH_LIST") if reads_variable else None,
            variant=self.variant,
            ref=self.ref,
            source=self.source,
            user=read_user_env(self.env) if self.env else None,
            build_number=self.build_number,
            driver=driver_branch(self.driver) if self.driver else None,
            platforms=platforms,
        )


DEFAULT_PLAN_FLAGS = PlanFlags()
