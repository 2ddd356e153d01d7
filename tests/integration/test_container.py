"""The container runner, with real Podman and Docker. `.ci/prepare-machine` makes the image."""

import os
import signal
import socket
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest
from support.caches import private_cache
from support.commands import Notes, command_line, wait_until
from support.http import serving
from support.projects import copy_stack
from support.scripted import scripted
from support.servers import docker_daemon

from cuwheels.check.logs.explain import first_error
from cuwheels.context import Context
from cuwheels.envs.runners import container
from cuwheels.envs.runners.choose import start_runner
from cuwheels.envs.runners.workspace import python_workspace
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.plan.catalog import load_stack
from cuwheels.plan.lock_store import LockStore
from cuwheels.plan.locker import Locker

IMAGE = os.environ.get("CUWHEELS_TEST_IMAGE")
pytestmark = pytest.mark.skipif(not IMAGE, reason="CUWHEELS_TEST_IMAGE names no base image")


each_engine = pytest.mark.parametrize("engine", ["podman", "docker"], indirect=True)


@pytest.fixture(scope="module")
def daemon():
    with docker_daemon(IMAGE) as env:
        yield env


@pytest.fixture(autouse=True)
def engine(request, monkeypatch):
    name = getattr(request, "param", "podman")
    if name == "docker":
        for variable, value in request.getfixturevalue("daemon").items():
            monkeypatch.setenv(variable, value)
    monkeypatch.setenv("CUWHEELS_ENGINE", name)
    monkeypatch.setenv("CUWHEELS_BASE_IMAGE", IMAGE)
    monkeypatch.setenv("CUWHEELS_RUNNER", "auto")


def containers():
    command = [os.environ["CUWHEELS_ENGINE"], "ps", "--all", "--quiet"]
    return set(subprocess.check_output(command, text=True).split())


@pytest.mark.parametrize(
    ("engine", "package"), [("podman", "tiny"), ("docker", "kernels")], indirect=True
)
@pytest.mark.usefixtures("first_build", "kernels_build")  # made before `engine` sets the runner
def test_ctrl_c_leaves_no_container_and_the_resumed_wheel_is_the_sandboxs(
    package, package_build, tmp_path
):
    cache = private_cache(tmp_path / "cache, with a comma")
    before = containers()
    env = {"CUWHEELS_CACHE": str(cache.root)}
    arguments = [
        "build",
        package.recipe,
        "--stack",
        package.stack,
        "--archs=8.0",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(command_line(*arguments), env=os.environ | env) as process:
        while len(list(cache.directory("steps").glob("*/*.zst"))) < 3:  # the probe has two
            assert process.poll() is None
            time.sleep(0.01)
        assert containers() > before
        process.send_signal(signal.SIGINT)
    assert process.returncode == 75
    assert containers() == before

    built = package.build(tmp_path, "--memory=1G", env=env).build
    assert built["runner"] == "container"
    assert package_build.build["runner"] == "sandbox"
    assert built["sha256"] == package_build.build["sha256"]
    assert built["steps_cached"] > 0
    assert containers() == before


@each_engine
def test_kill_9_leaves_no_container(tiny, tmp_path):
    recipe, source = scripted(tmp_path, "echo waiting; sleep 600")
    logs = private_cache(tmp_path / "cache").directory("logs")
    before = containers()
    command = command_line("build", recipe, *source, "--stack", tiny.stack, "--out", tmp_path)
    env = os.environ | {"CUWHEELS_CACHE": str(tmp_path / "cache")}
    with subprocess.Popen(command, env=env) as process:
        wait_until(lambda: any("waiting" in log.read_text() for log in logs.glob("*.log")), 300)
        assert containers() > before
        process.kill()
    wait_until(lambda: containers() == before)


def error_of(workspace, code):
    status = workspace.attempt(workspace.python, "-c", code)
    assert status.code
    return first_error(status.log, status.offset, status.code).text


@each_engine
def test_a_containers_cpu_time_is_counted(tiny, workspace, tmp_path):
    runner = start_runner("container", tiny.locks(), tiny.ctx)
    inside = python_workspace(runner, tmp_path, workspace.host_path("python"), tmp_path / "log")
    inside.run("Spinning", inside.python, "-c", "import time\nwhile time.process_time() < 1: pass")
    assert runner.cpu_seconds >= 0.9


def test_an_engine_that_cannot_reach_the_socket_gives_way_to_the_sandbox(tiny, monkeypatch):
    def as_with_a_private_tmp(mount, real=container._mount):
        return real(replace(mount, host=Path("/usr")) if mount.inside.name == "socket" else mount)

    monkeypatch.setattr(container, "_mount", as_with_a_private_tmp)
    ctx = Context(tiny.cache, Notes())
    assert start_runner("auto", tiny.locks(), ctx).name == "sandbox"
    assert "TMPDIR" in ctx.events.notes[-1]


@pytest.mark.parametrize(
    ("engine", "name"),
    [("podman", "container"), ("docker", "container"), ("podman", "sandbox")],
    indirect=["engine"],
)
def test_a_job_has_no_network_and_none_of_the_users_files(tiny, workspace, tmp_path, name):
    runner = start_runner(name, tiny.locks(), tiny.ctx)
    inside = python_workspace(
        runner, tmp_path / "work", workspace.host_path("python"), tmp_path / "log"
    )
    with serving(tmp_path) as url:
        code = f"import urllib.request; urllib.request.urlopen({url!r})"
        assert "refused" in error_of(inside, code)
    assert "No such file" in error_of(inside, f"open({__file__!r})")
    assert "Read-only" in error_of(inside, "open('../python/x', 'w')")
    inside.run("Writing", inside.python, "-c", "import os; open('env', 'w').write(str(os.environ))")
    assert "CUWHEELS_ENGINE" not in (tmp_path / "work/env").read_text()
    assert (tmp_path / "work/env").stat().st_uid == os.getuid()


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """A real registry on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
    settings = f"version: 0.1\nhttp: {{addr: '{address}'}}\nstorage: {{inmemory: {{}}}}\n"
    (tmp_path / "registry.yml").write_text(settings)
    (tmp_path / "registries.conf").write_text(f'[[registry]]\nlocation="{address}"\ninsecure=true')
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(tmp_path / "registries.conf"))
    command = ["docker-registry", "serve", tmp_path / "registry.yml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as server:
        assert any(b"listening on" in line for line in server.stderr)
        yield address
        server.terminate()


def test_lock_records_the_digest_where_a_registry_answers(tiny, tmp_path, registry, monkeypatch):
    stack_file = load_stack(str(copy_stack(tmp_path)))
    events = Notes()
    image = f"{registry}/base:1"
    monkeypatch.setenv("CUWHEELS_BASE_IMAGE", image)
    Locker(stack_file, HOST_PLATFORM, Context(tiny.cache, events)).image()
    assert LockStore(stack_file, HOST_PLATFORM).base_image() == image
    assert "not locked" in events.notes[0]
    events = Notes()
    for reason in ("No container: ", "failed to download recently"):
        locks = replace(tiny.locks(), base_image=image)
        runner = start_runner("auto", locks, Context(tiny.cache, events))
        assert runner.name == "sandbox"
        assert reason in events.notes[-1]

    # An image of its own, so that the test's pulls leave the shared base as it is.
    tiny_image = ["podman", "import", "--quiet", "-", image]
    subprocess.run(
        tiny_image,
        input=subprocess.check_output(["tar", "-c", "-C", tmp_path, "registry.yml"]),
        check=True,
    )
    subprocess.run(["podman", "push", "--digestfile", tmp_path / "digest", image], check=True)
    subprocess.run(["podman", "rmi", image], check=True)
    Locker(stack_file, HOST_PLATFORM, Context(tiny.cache, events)).image()
    subprocess.run(["podman", "rmi", image], check=True)
    assert (
        LockStore(stack_file, HOST_PLATFORM).base_image()
        == f"{image}@{Path(tmp_path / 'digest').read_text()}"
    )
