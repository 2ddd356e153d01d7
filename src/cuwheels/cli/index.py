from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.destination import AS_THEY_ARE, Pages, StacksOption, known_files, show_published
from cuwheels.cli.display import Display
from cuwheels.pipeline.publishing import publish
from cuwheels.release.local import wheels_in


def index(
    folder: Annotated[Path, Parameter(help="The wheels, such as dist.")],
    /,
    *,
    out: Annotated[Path, Parameter(help="The site to write, or to add to.")],
    pages: Pages = AS_THEY_ARE,
    recipe: options.RecipesOption = (),
    stack: StacksOption = (),
    json: options.JsonOption = False,
) -> None:
    """Write a static index for pip and uv, and a page for people. Nothing is verified.

    Example: `cuwheels index dist --out site --url https://example.org/wheels`
    """
    wheels, known = wheels_in(folder), known_files(recipe, stack)
    to = pages.destination(str(out.absolute()))
    with Display() as display:
        listing, new = publish(wheels, folder, to, known, None, Cache.default(), display)
    show_published(listing, new, False, json)
