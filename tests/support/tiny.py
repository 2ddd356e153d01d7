"""The small packages that most integration tests build."""

import json
import os
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from unittest import mock

from filelock import FileLock

from cuwheels.cache import Cache
from cuwheels.context import Context
from cuwheels.model.arch import parse_archs
from cuwheels.plan.catalog import load_recipe, load_stack
from cuwheels.plan.locker import Locker
from cuwheels.plan.plan import make_plan
from cuwheels.plan.targets import GpuRequest
from support.caches import copy_results, private_cache
from support.commands import Result, in_process
from support.projects import copy_stack, write_recipe


@dataclass
class Tiny:
    """Our own small extension, with a recipe, a stack and a cache to build it in."""

    directory: Path
    pin: dict
    recipe: Path
    stack: Path
    cache: Cache
    smoke: str

    @classmethod
    def lay_out(cls, directory, pin, smoke):
        recipe = write_recipe(directory, pin, check={"smoke": smoke})
        return cls(
            directory, pin, recipe, copy_stack(directory), private_cache(directory / "cache"), smoke
        )

    @property
    def ctx(self):
        return Context(self.cache)

    def recipe_with(self, directory, pin=None, **tables):
        return write_recipe(directory, pin or self.pin, **{"check": {"smoke": self.smoke}} | tables)

    def first_build(self, shared):
        """Build from an empty cache in `shared`, unless another worker has, and copy the result."""
        saved = shared / "result.json"
        with FileLock(f"{shared}.lock"):
            if not shared.exists():
                shared.mkdir()
                result = self.lay_out(shared, self.pin, self.smoke).build(shared / "dist")
                saved.write_text(json.dumps(asdict(result)))
        result = Result(**json.loads(saved.read_text()))
        assert result.code == 0, result.stderr
        copy_results(Cache(shared / "cache"), self.cache)
        for name in ("dist", self.stack.with_suffix(".lock").name):
            shutil.copytree(shared / name, self.directory / name, dirs_exist_ok=True)
        stdout = result.stdout.replace(str(shared / "dist"), str(self.directory / "dist"))
        return replace(result, stdout=stdout)

    def run(self, *arguments, env=None):
        with mock.patch.dict(os.environ, {"CUWHEELS_CACHE": str(self.cache.root)} | (env or {})):
            return in_process(*arguments, "--stack", self.stack, "--json")

    def build(self, out, *arguments, recipe=None, archs="8.0", env=None):
        recipe = recipe or self.recipe
        return self.run("build", recipe, "--archs", archs, "--out", out, *arguments, env=env)

    def verify(self, *wheels, recipe=None):
        return self.run("verify", *wheels, "--recipe", recipe or self.recipe)

    def plan(self, recipe=None, archs="8.0"):
        request = GpuRequest(parse_archs(archs), "--archs")
        return make_plan(
            load_recipe(str(recipe or self.recipe)), load_stack(str(self.stack)), request
        )

    def locks(self):
        plan = self.plan()
        return Locker(plan.stack_file, plan.platform, self.ctx).locks(plan.recipe_file, plan.python)
