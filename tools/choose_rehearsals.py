"""Print, as JSON, the rehearsals for a CI run: of the recipes changed since a commit, or of all."""

import json
import sys
from pathlib import Path

from cuwheels.fetch.git import git
from cuwheels.plan.catalog import DATA, load_recipe, newest_stack, recipe_names
from cuwheels.plan.planner import usual_stack

# They have thousands of files, so a whole rehearsal is not expected to fit in one job.
SAMPLED = {"flashinfer": "--sample 2", "torch": "--sample 20"}


def is_touched(name, stack_file, changed):
    """Whether the recipe, a file that it names, or its lock in the stack is among `changed`."""
    recipe_file = load_recipe(name)
    named = [*recipe_file.patches, *recipe_file.scripts, f"{name}.toml", f"{name}.lock"]
    files = {(recipe_file.path.parent / path).resolve() for path in named}
    files |= set(locks_of(name, stack_file))
    return any((DATA / path).resolve() in files for path in changed)


def locks_of(name, stack_file):
    return list(DATA.resolve().glob(f"stacks/{stack_file.name}.lock/*/python*-{name}.toml"))


def stacks_of(name):
    """The recipe's usual stack, and the newest if the recipe is locked for it."""
    usual = usual_stack(load_recipe(name))
    newest = newest_stack()
    if newest != usual and locks_of(name, newest):
        return [usual, newest]
    return [usual]


def changed_since(commit):
    listed = git(DATA, "diff", "--name-only", "-z", f"{commit}...HEAD")
    listed.check_returncode()
    return [Path(name) for name in listed.stdout.decode().split("\0") if name]


def rehearsals(changed=None):
    return [
        {"recipe": name, "stack": stack_file.name, "options": SAMPLED.get(name, "--rehearse")}
        for name in recipe_names()
        for stack_file in stacks_of(name)
        if changed is None or is_touched(name, stack_file, changed)
    ]


if __name__ == "__main__":
    base = "".join(sys.argv[1:2])
    print(json.dumps(rehearsals(changed_since(base) if base else None)))
