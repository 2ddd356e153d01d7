"""Write the pages again for what is published on Hugging Face or GitHub.

Example: `cuwheels pages github://me/wheels --out site --url https://me.github.io/wheels`
"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cli.output import show
from cuwheels.publish.backends import open_backend
from cuwheels.publish.release import open_destination, render_pages


def pages(
    source: Annotated[str, Parameter(help="hf://OWNER/NAME or github://OWNER/NAME.")],
    /,
    *,
    out: Annotated[Path, Parameter(help="The site to write.")],
    url: Annotated[str, Parameter(help="Where users reach the pages.")],
) -> None:
    listing = render_pages(open_backend(source), open_destination(str(out.absolute()), None, url))
    show(f"Wheels in the index: {len(listing.wheels)}.")
