"""These tests download the real toolchain and torch, run builds, or start real servers."""

import json
import os
import secrets
from pathlib import Path

import boto3
import pytest
from filelock import FileLock
from support.projects import SMOKE, tiny_repository
from support.scripted import kernels_repository
from support.servers import minio
from support.tiny import Tiny

from cuwheels.build.prepare import build_workspace
from cuwheels.envs.runners.choose import start_runner
from cuwheels.plan.resolve import resolve_plan


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.toolchain)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A directory that all the workers of this run see."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


def shared_repository(directory, make):
    """Return the pin. It is made once, since its commit goes into the wheel."""
    saved = directory / "pin.json"
    with FileLock(f"{directory}.lock"):
        if not saved.exists():
            directory.mkdir()
            saved.write_text(json.dumps(make(directory)))
    return json.loads(saved.read_text())


@pytest.fixture(scope="session")
def tiny(shared, tmp_path_factory):
    """A torch extension, built by setuptools and ninja as most real ones are."""
    pin = shared_repository(shared / "source-of-tiny", tiny_repository)
    return Tiny.lay_out(tmp_path_factory.mktemp("tiny"), pin, SMOKE)


@pytest.fixture(scope="session")
def first_build(tiny, shared):
    return tiny.first_build(shared / "build-of-tiny")


@pytest.fixture(scope="session")
def wheel(first_build):
    return Path(first_build.build["wheel"])


@pytest.fixture(scope="session")
def kernels(shared, tmp_path_factory):
    """Two kernels and a shell script. Where torch is not the point, it takes half tiny's time."""
    pin = shared_repository(shared / "source-of-kernels", kernels_repository)
    return Tiny.lay_out(tmp_path_factory.mktemp("kernels"), pin, "import tiny_ext")


@pytest.fixture(scope="session")
def kernels_build(kernels, shared):
    return kernels.first_build(shared / "build-of-kernels")


@pytest.fixture(scope="session")
def kernels_wheel(kernels_build):
    return Path(kernels_build.build["wheel"])


@pytest.fixture
def package(request):
    """`tiny` or `kernels`, by an indirect parameter."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def package_build(request, package):
    is_tiny = request.node.callspec.params["package"] == "tiny"
    return request.getfixturevalue("first_build" if is_tiny else "kernels_build")


@pytest.fixture(scope="session")
def workspace(tiny):
    """The real toolchain in the sandbox, with the wrappers switched off."""
    build = resolve_plan(tiny.plan(), tiny.ctx)
    runner = start_runner("sandbox", build.locks, tiny.ctx)
    with build_workspace(build, runner, tiny.ctx) as workspace:
        yield workspace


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
