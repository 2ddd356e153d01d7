from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cache import Cache
from cuwheels.cli import destination, options
from cuwheels.cli.destination import AS_THEY_ARE, Pages, known_files, show_published
from cuwheels.cli.display import Display
from cuwheels.pipeline import publishing
from cuwheels.release.local import wheels_in


def publish(
    folder: Annotated[Path, Parameter(help="The wheels, such as dist.")],
    /,
    *,
    to: destination.ToOption,
    site: destination.SiteOption = None,
    pages: Pages = AS_THEY_ARE,
    dry_run: destination.DryRunOption = False,
    allow_partial: destination.PartialOption = False,
    allow_host: destination.HostOption = False,
    allow_untested: destination.UntestedOption = False,
    recipe: options.RecipesOption = (),
    stack: destination.StacksOption = (),
    runner: options.RunnerOption = "auto",
    json: options.JsonOption = False,
) -> None:
    """Verify the wheels that are not yet published, upload them, and update the index.

    Example: `cuwheels publish dist --to hf://me/wheels --site site --url https://me.example.org`
    """
    wheels, known = wheels_in(folder), known_files(recipe, stack)
    where, checks = (
        pages.destination(to, site, dry_run),
        publishing.Checks(runner, allow_partial, allow_host, allow_untested),
    )
    with Display() as display:
        result = publishing.publish(wheels, folder, where, known, checks, Cache.default(), display)
    show_published(*result, dry_run, json)
