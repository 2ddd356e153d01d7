"""Local git repositories that stand in for upstream's, made from sources that PyPI has."""

import os
import shutil
import sys
import tomllib

import tomli_w

from cuwheels.context import Context
from cuwheels.fetch.git import git
from cuwheels.fetch.settings import share_settings
from cuwheels.fetch.sources import fetch_source
from cuwheels.fetch.unpack import unpack_source
from cuwheels.plan.catalog import DATA
from cuwheels.util import remove_tree


def commit_all(tree):
    """Return the commit, which is the same on every run."""
    who = {"NAME": "cuwheels", "EMAIL": "cuwheels@example.org", "DATE": "2026-06-13T00:00:00Z"}
    env = {f"GIT_{role}_{key}": who[key] for role in ("AUTHOR", "COMMITTER") for key in who}
    for command in (["init"], ["add", "--force", "."], ["commit", "--no-gpg-sign", "-m", "Source"]):
        git(tree, *command, **env).check_returncode()
    return git(tree, "rev-parse", "HEAD").stdout.decode().strip()


def copy_out_of(project, pin, inner, tree, ctx):
    """Put one directory of a project's sdist at `tree`."""
    whole = tree.with_name(project)
    unpack_source(fetch_source(project, pin, ctx), (), whole)
    (whole / inner).rename(tree)
    remove_tree(whole)


def edited_recipe(name, edit, ctx):
    """Write a copy of a shipped recipe, after `edit(recipe, directory, ctx)` has changed it."""
    directory = ctx.cache.directory("upstream") / f"try-{name}" / "recipes"
    remove_tree(directory.parent)
    shutil.copytree(DATA / "recipes", directory)
    shutil.copytree(DATA / "patches", directory.with_name("patches"))
    path = directory / f"{name}.toml"
    recipe = tomllib.loads(path.read_text())
    edit(recipe, directory, ctx)
    path.write_text(tomli_w.dumps(recipe))
    return path


def build_edited(name, edit):
    share_settings()
    path = edited_recipe(name, edit, Context())
    print(f"The recipe is {path}", file=sys.stderr, flush=True)
    os.execv(sys.executable, [sys.executable, "-m", "cuwheels", "build", path, *sys.argv[1:]])
