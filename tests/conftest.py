import os
import secrets
import signal
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import boto3
import pytest
from hypothesis import settings
from servers import minio
from support import Quiet, copy_stack, in_process, private_cache, tiny_repository, write_recipe

from cuwheels.cache import Cache
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.network import share_settings
from cuwheels.pipeline.prepare import build_site, start_runner
from cuwheels.plan import GpuRequest, make_plan
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.catalog import load_recipe, load_stack

# The client reads these when it is imported. No test may reach the real Hub.
os.environ.update(HF_ENDPOINT="http://127.0.0.1:0", HF_HUB_DISABLE_TELEMETRY="1")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if {"tiny", "bucket"} & set(item.fixturenames):
            item.add_marker(pytest.mark.toolchain)


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    share_settings()
    # A background job inherits an ignored SIGINT, and so would the builds that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("TORCH_CUDA_ARCH_LIST", "VIRTUAL_ENV", "CONDA_PREFIX"):
            patch.delenv(name, raising=False)
        patch.setenv("CUWHEELS_RUNNER", "sandbox")
        patch.setenv("CUWHEELS_ENGINE", "none")
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        # git refuses submodules at local paths unless the user allows them.
        patch.setenv("GIT_ALLOW_PROTOCOL", "file:http:https")
        yield


@dataclass
class Tiny:
    """Our own small extension, with a recipe, a stack and a cache to build it in."""

    folder: Path
    pin: dict
    recipe: Path
    stack: Path
    cache: Cache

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
        return Locker(plan.stack_file, self.cache, Quiet()).locks(plan.recipe_file, plan.python)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    pin = tiny_repository(folder)
    cache = private_cache(folder / "cache")
    return Tiny(folder, pin, write_recipe(folder, pin), copy_stack(folder), cache)


@pytest.fixture(scope="session")
def first_build(tiny):
    return tiny.build(tiny.folder / "dist")


@pytest.fixture(scope="session")
def wheel(first_build):
    return Path(first_build.build["wheel"])


@pytest.fixture(scope="session")
def site(tiny):
    """The real toolchain in the sandbox, with no compile layer in front of it."""
    locks = tiny.locks()
    runner = start_runner("sandbox", tiny.plan().stack_file, locks.toolchain, tiny.cache, Quiet())
    with build_site(tiny.plan(), locks, runner, tiny.cache, Quiet()) as site:
        yield site


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as settings:
        yield settings


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URL of an empty bucket on a real S3-compatible server."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    name = secrets.token_hex(6)
    boto3.Session().client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"
