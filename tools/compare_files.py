"""Compare a wheel's files and kernels with those of upstream's wheel of the same version on PyPI.

A difference fails unless the recipe explains it under `wheel.differences`. Name wheels, or recipes:
a recipe's list comes from a rehearsal that compiles no file. With neither, it takes all of dist/.
Kernels are compared by name and size, in a wheel's libraries and for the targets that both have.
"""

import argparse
import re
import sys
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.version import Version

from cuwheels.build.batch import build_batch
from cuwheels.build.dist import wheels_in
from cuwheels.build.options import REHEARSAL, BuildOptions
from cuwheels.cli.display import Display
from cuwheels.cli.output import fail, show
from cuwheels.context import Context
from cuwheels.errors import CuwheelsError
from cuwheels.fetch.settings import share_settings
from cuwheels.plan.catalog import load_recipe
from cuwheels.plan.origin import read_origin, recipe_for
from cuwheels.plan.planner import Request, plan_named
from cuwheels.wheel.archive import open_wheel
from tools.kernel_sizes import kernel_differences, kernel_sizes
from tools.upstream_wheels import upstream_wheel


def installed_names(names):
    """The files as they are installed, without the parts of their names that vary by build."""
    kept = (name for name in names if not re.match(r"[^/]+\.dist-info/|.*/$", name))
    placed = (re.sub(r"^[^/]+\.data/(purelib/|platlib/)?", "", name) for name in kept)
    return {re.sub(r"\.cpython-\d+t?-", ".cpython-", name) for name in placed}


def reason_for(difference, reasons):
    return next((why for glob, why in reasons.items() if fnmatchcase(difference, glob)), None)


def differences(ours, theirs, reasons):
    """Return how many differences each reason explains, and the lines for those that none does."""
    ours = installed_names(ours)
    theirs = installed_names(theirs)
    explained = Counter()
    unexplained = []
    for name in sorted(ours ^ theirs):
        reason = reason_for(name, reasons)
        if reason:
            explained[reason] += 1
        else:
            unexplained.append(f"only {'ours' if name in ours else 'upstream'}: {name}")
    return explained, unexplained


def compare(name, version, files, recipe, ctx):
    """Print the comparison, and return whether it has an unexplained difference."""
    title = f"{name} {Version(version).public}"
    upstream = upstream_wheel(title, ctx.cache)
    if not upstream:
        show(f"{title}: not compared, since PyPI has no wheel of this version.")
        return False
    with open_wheel(upstream) as wheel:
        shared = installed_names(files) & installed_names(wheel.names)
        reasons = recipe.wheel.differences if recipe else {}
        explained, unexplained = differences(files, wheel.names, reasons)
    show(f"{title}: {len(shared)} files in both, {len(unexplained)} unexplained differences.")
    for line in [*(f"{count} differ: {why}" for why, count in explained.items()), *unexplained]:
        show(f"  {line}")
    return bool(unexplained)


def compare_wheel(path, recipes, ctx):
    origin = read_origin(path)
    recipe_file = recipe_for(origin, recipes)
    with open_wheel(path) as wheel:
        version = wheel.headers("METADATA")["Version"]
        files = list(wheel.names)
    files_differ = compare(origin.name, version, files, recipe_file and recipe_file.recipe, ctx)
    upstream = upstream_wheel(f"{origin.name} {Version(version).public}", ctx.cache)
    if not upstream:
        return files_differ
    counts, lines = kernel_differences(kernel_sizes(path), kernel_sizes(upstream))
    compared = ", ".join(f"{count} for {target}" for target, count in sorted(counts.items()))
    show(f"  Kernels in both: {compared or 'none, for want of a shared target'}.")
    reasons = recipe_file.recipe.wheel.differences if recipe_file else {}
    for line in lines:
        show(f"  {line}. {reason_for(line, reasons) or 'The recipe gives no reason.'}")
    return files_differ or not all(reason_for(line, reasons) for line in lines)


def compare_recipe(name, stacks, archs, ctx):
    (plan,) = plan_named(Request([name], stacks, archs=archs), ctx)
    options = BuildOptions(mode=REHEARSAL, sample=0)
    with ctx.events:
        (outcome,) = build_batch([plan], options, ctx)
    wheels = outcome.result.wheel_files
    failed = [compare(each, plan.version, wheels[each], plan.recipe, ctx) for each in wheels]
    return any(failed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WHEEL_OR_RECIPE")
    parser.add_argument(
        "--recipe", action="append", default=[], help="the file of a wheel's recipe"
    )
    parser.add_argument("--stack", nargs=1, default=[], help="the stack to rehearse a recipe on")
    parser.add_argument("--archs", help="the GPUs to rehearse a recipe for")
    options = parser.parse_args()
    share_settings()
    ctx = Context(events=Display())
    recipes = list(map(load_recipe, options.recipe))
    failed = [
        compare_wheel(Path(name), recipes, ctx)
        if str(name).endswith(".whl")
        else compare_recipe(name, options.stack, options.archs, ctx)
        for name in options.names or wheels_in(Path("dist"))
    ]
    return any(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CuwheelsError as error:
        fail(error, as_json=False)
