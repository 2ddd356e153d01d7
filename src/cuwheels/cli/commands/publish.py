"""Verify the wheels that are not yet published, upload them, and update the index.

Example: `cuwheels publish dist --to hf://me/wheels --site site --url https://me.example.org`
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.build.dist import wheels_in
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.publishing import (
    DEFAULT_PAGE_FLAGS,
    DryRunOption,
    HostOption,
    PageFlags,
    PartialOption,
    ResultsOption,
    SiteOption,
    StacksOption,
    ToOption,
    UntestedOption,
    given_files,
    show_published,
)
from cuwheels.context import Context
from cuwheels.publish.release import publish_wheels
from cuwheels.publish.rules import PublishRules


def publish(
    directory: Annotated[Path, Parameter(help="The wheels, such as dist.")],
    /,
    *,
    to: ToOption,
    site: SiteOption = None,
    pages: PageFlags = DEFAULT_PAGE_FLAGS,
    compile_results: ResultsOption = False,
    dry_run: DryRunOption = False,
    allow_partial: PartialOption = False,
    allow_host: HostOption = False,
    allow_untested: UntestedOption = False,
    recipe: options.RecipesOption = (),
    stack: StacksOption = (),
    runner: options.RunnerOption = "auto",
    json: options.JsonOption = False,
) -> None:
    wheels = wheels_in(directory)
    given = given_files(recipe, stack)
    destination = replace(pages.destination(to, site, dry_run), takes_results=compile_results)
    rules = PublishRules(runner, allow_partial, allow_host, allow_untested)
    with Display() as display:
        result = publish_wheels(
            wheels, directory, destination, given, rules, Context(events=display)
        )
    show_published(result, destination, json)
