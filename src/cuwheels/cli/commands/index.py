"""Write a static index for pip and uv, and a page for people. Nothing is verified.

Example: `cuwheels index dist --out site --url https://example.org/wheels`
"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.build.dist import wheels_in
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.publishing import (
    DEFAULT_PAGE_FLAGS,
    PageFlags,
    StacksOption,
    given_files,
    show_published,
)
from cuwheels.context import Context
from cuwheels.publish.release import publish_wheels


def index(
    directory: Annotated[Path, Parameter(help="The wheels, such as dist.")],
    /,
    *,
    out: Annotated[Path, Parameter(help="The site to write, or to add to.")],
    pages: PageFlags = DEFAULT_PAGE_FLAGS,
    recipe: options.RecipesOption = (),
    stack: StacksOption = (),
    json: options.JsonOption = False,
) -> None:
    wheels = wheels_in(directory)
    given = given_files(recipe, stack)
    to = pages.destination(str(out.absolute()))
    with Display() as display:
        result = publish_wheels(wheels, directory, to, given, None, Context(events=display))
    show_published(result, to, json)
