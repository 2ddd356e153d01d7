from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show
from cuwheels.errors import BadInput
from cuwheels.files import write_atomically
from cuwheels.inputs.locking import Locker
from cuwheels.pipeline.new_recipe import draft_recipe
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack, recipe_names
from cuwheels.spec.folders import user_folder


def new(
    source: Annotated[str, Parameter(help="A name on PyPI, or the URL of a git repository.")],
    /,
    *,
    ref: Annotated[
        str | None,
        Parameter(help="A version, tag, branch or commit. By default, the newest release."),
    ] = None,
    out: Annotated[
        Path | None, Parameter(help="The folder to write to. By default, that of your own recipes.")
    ] = None,
    stack: options.StackOption = DEFAULT_STACK,
) -> None:
    """Write a pinned recipe for a torch extension, and lock it. Nothing of the package is run.

    Example: `cuwheels new mamba-ssm --out recipes`
    """
    stack_file, cache = load_stack(stack), Cache.default()
    with Display() as display:
        display.stage(f"read {source}")
        name, text = draft_recipe(source, ref, cache)
        path = (out or user_folder("recipes")).absolute() / f"{name}.toml"
        if path.exists() or (out is None and name in recipe_names()):
            existing = path if path.exists() else load_recipe(name).path
            raise BadInput(f"{existing} already exists.", "Use it, or choose another --out.")
        write_atomically(path, text.encode())
        display.note(f"Wrote {path}. Read it, and give its smoke test something to assert.")
        locker = Locker(stack_file, cache, display)
        locker.locks(load_recipe(str(path)), stack_file.stack.pythons[0])
    show(str(path))
