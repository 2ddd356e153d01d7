"""Check that a release in CI can finish, and list the jobs that build what is missing.

In GitHub Actions it also checks the repository's settings.

Example: `cuwheels preflight xformers --python 3.12,3.13 --to github://me/wheels`
"""

from dataclasses import asdict

from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_json
from cuwheels.cli.plan_flags import DEFAULT_PLAN_FLAGS, PlanFlags
from cuwheels.cli.publishing import ToOption, release_request
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.publish.backends import open_backend
from cuwheels.publish.ci.jobs import jobs_as_json
from cuwheels.publish.ci.preflight import preflight_release


def preflight(
    *recipes: options.RecipesArgument,
    to: ToOption,
    plan_flags: PlanFlags = DEFAULT_PLAN_FLAGS,
    every_recipe: options.AllOption = False,
    shard_hours: options.ShardHoursOption = 3,
    json: options.JsonOption = False,
) -> None:
    if bool(recipes) == every_recipe:
        raise BadInput("What should be released?", "Either name recipes, or pass --all.")
    request = release_request(plan_flags, recipes)
    with Display() as display:
        run = preflight_release(request, open_backend(to), shard_hours, Context(events=display))
    if json:
        stages = {"torch": jobs_as_json(run.torch), "packages": jobs_as_json(run.packages)}
        show_json(asdict(run) | stages)
        return
    for job in run.torch + run.packages:
        if job.shard is None:
            show(f"To build: {job.recipe} on {job.stack}, for Python {job.python}")
    if run.publish:
        show(f"The release to {to} can go ahead.")
    else:
        show("There is nothing to build.")
