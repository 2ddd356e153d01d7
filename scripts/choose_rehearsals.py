"""Print, as JSON, the rehearsals for a CI run: of the recipes changed since a commit, or of all."""

import json
import sys
from pathlib import Path

from cuwheels.catalog import DATA, load_recipe, recipe_names
from cuwheels.fetch.git import git

# They have thousands of files, so a whole rehearsal is not expected to fit in one job.
SAMPLED = {"flashinfer": "--sample 2", "torch": "--sample 20"}


def is_touched(name, changed):
    """Whether the recipe, a file that it names, or one of its locks is among `changed`."""
    recipe_file = load_recipe(name)
    named = [*recipe_file.patches, *recipe_file.scripts, f"{name}.toml", f"{name}.lock"]
    own = {(recipe_file.path.parent / path).resolve() for path in named}
    own |= {path.resolve() for path in DATA.glob(f"stacks/*.lock/*/python*-{name}.toml")}
    return any((DATA / path).resolve() in own for path in changed)


def changed_since(commit):
    listed = git(DATA, "diff", "--name-only", "-z", f"{commit}...HEAD")
    listed.check_returncode()
    return [Path(name) for name in listed.stdout.decode().split("\0") if name]


def rehearsals(changed=None):
    names = [name for name in recipe_names() if changed is None or is_touched(name, changed)]
    return [{"recipe": name, "options": SAMPLED.get(name, "--rehearse")} for name in names]


if __name__ == "__main__":
    base = "".join(sys.argv[1:2])
    print(json.dumps(rehearsals(changed_since(base) if base else None)))
