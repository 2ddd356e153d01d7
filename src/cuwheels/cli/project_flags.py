"""The options that name a project, and choose among its packages."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.plan.planner import Request

if TYPE_CHECKING:
    from cuwheels.user.project.planning import ProjectPlan


@Parameter(name="*", group=Group("A project", sort_key=2))
@dataclass(frozen=True)
class ProjectFlags:
    project: Annotated[
        Path | None,
        Parameter(help="A project, as a directory or a file. Its CUDA extensions are built."),
    ] = None
    extra: Annotated[
        tuple[str, ...],
        Parameter(help="Take only this extra or group of it; repeat for more. By default, all."),
    ] = ()
    skip: Annotated[tuple[str, ...], Parameter(help="Leave this package of it alone.")] = ()
    force: Annotated[
        tuple[str, ...], Parameter(help="Build this package of it, even if it has a wheel.")
    ] = ()

    def __post_init__(self) -> None:
        if (self.extra or self.skip or self.force) and not self.project:
            raise BadInput("--extra, --skip and --force are for a project.", "Add --project .")

    def plan(self, request: Request, ctx: Context) -> "ProjectPlan":
        from cuwheels.user.project.planning import ProjectRequest, plan_project  # slow to import

        assert self.project
        asked = ProjectRequest(self.project, self.extra, self.skip, self.force)
        return plan_project(asked, request, ctx)


DEFAULT_PROJECT_FLAGS = ProjectFlags()
