"""Show, prune, export and import the cache.

Example: `cuwheels cache`
"""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from cuwheels.cache import Cache, cache_usage, prune_cache
from cuwheels.cli import options
from cuwheels.cli.output import show, show_json, show_table
from cuwheels.compiler.export import export_results, import_results
from cuwheels.errors import CuwheelsError
from cuwheels.util import GIB, parse_size

cache = App(name="cache")
_Exported = Annotated[Path, Parameter(help="A file that `cache export` wrote.")]


@cache.default
@cache.command(name="show")
def show_usage(*, json: options.JsonOption = False) -> None:
    """Show what the cache holds.

    Example: `cuwheels cache show --json`
    """
    local = Cache.default()
    sizes = cache_usage(local)
    if json:
        show_json({"folder": str(local.root), "bytes": sum(sizes.values()), "kinds": sizes})
        return
    show(str(local.root))
    rows = [*sizes.items(), ("in all", sum(sizes.values()))]
    show_table([(kind, f"{size / GIB:6.2f} GiB") for kind, size in rows])


@cache.command
def prune(
    to: Annotated[str, Parameter(help="The size to shrink to, such as 20G, or 0.")],
    *,
    json: options.JsonOption = False,
) -> None:
    """Shrink the cache. Logs and downloads go first, and compiled steps last.

    Example: `cuwheels cache prune --to 20G`
    """
    if not prune_cache(Cache.default(), parse_size(to, "--to", least=0)):
        raise CuwheelsError(
            f"The cache is still above {to}: toolchains stay while another cuwheels uses it.",
            "Prune again when that has ended.",
        )
    show_usage(json=json)


@cache.command
def export(file: Annotated[Path, Parameter(help="The file to write.")], /) -> None:
    """Write all compile results into one file, for `cache import` on another machine.

    Example: `cuwheels cache export results.tar`
    """
    local = Cache.default()
    with local.in_use():
        show(f"Exported {export_results(local, file)} entries to {file}")


@cache.command(name="import")
def import_(file: _Exported, /, *more: _Exported) -> None:
    """Add the compile results of exported files. Import only from someone you trust.

    Example: `cuwheels cache import results.tar`
    """
    local = Cache.default()
    with local.in_use():
        for each in (file, *more):
            imported = import_results(local, each)
            show(f"{each}: {imported.added} entries added, {imported.refused} refused")
