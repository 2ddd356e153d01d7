"""The container runner, with real Podman. `.ci/prepare-machine` makes the image."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from scripted import scripted
from servers import wait_until
from support import Quiet, command_line, copy_stack, private_cache, serving

from cuwheels.pipeline.image import base_image, lock_image
from cuwheels.pipeline.prepare import start_runner
from cuwheels.run.site import python_site
from cuwheels.spec.catalog import load_stack

IMAGE = os.environ.get("CUWHEELS_TEST_IMAGE")
pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.skipif(not IMAGE, reason="CUWHEELS_TEST_IMAGE names no base image"),
]


@pytest.fixture(autouse=True)
def podman(monkeypatch):
    monkeypatch.setenv("CUWHEELS_ENGINE", "podman")
    monkeypatch.setenv("CUWHEELS_BASE_IMAGE", IMAGE)
    monkeypatch.setenv("CUWHEELS_RUNNER", "auto")


def containers():
    return set(subprocess.check_output(["podman", "ps", "--all", "--quiet"], text=True).split())


def test_ctrl_c_leaves_no_container_and_the_resumed_wheel_is_the_sandboxs(
    tiny, first_build, tmp_path
):
    cache, before = private_cache(tmp_path / "cache, with a comma"), containers()
    env = {"CUWHEELS_CACHE": str(cache.root)}
    arguments = ["build", tiny.recipe, "--stack", tiny.stack, "--archs=8.0", "--out", tmp_path]
    with subprocess.Popen(command_line(*arguments), env=os.environ | env) as process:
        while len(list(cache.folder("steps").glob("*/*.zst"))) < 3:  # the probe has two
            assert process.poll() is None
            time.sleep(0.01)
        assert containers() > before
        process.send_signal(signal.SIGINT)
    assert (process.returncode, containers()) == (75, before)

    built = tiny.build(tmp_path, "--memory=1G", env=env).build
    assert (built["runner"], built["sha256"]) == ("container", first_build.build["sha256"])
    assert built["steps_cached"] > 0
    assert containers() == before


def test_kill_9_leaves_no_container(tiny, tmp_path):
    recipe, source = scripted(tmp_path, "echo waiting; sleep 600")
    logs, before = private_cache(tmp_path / "cache").folder("logs"), containers()
    command = command_line("build", recipe, *source, "--stack", tiny.stack, "--out", tmp_path)
    env = os.environ | {"CUWHEELS_CACHE": str(tmp_path / "cache")}
    with subprocess.Popen(command, env=env) as process:
        wait_until(lambda: any("waiting" in log.read_text() for log in logs.glob("*.log")), 300)
        assert containers() > before
        process.kill()
    wait_until(lambda: containers() == before)


@pytest.mark.parametrize("name", ["container", "sandbox"])
def test_a_job_has_no_network_and_none_of_the_users_files(tiny, site, tmp_path, name):
    runner = start_runner(name, tiny.plan().stack_file, tiny.locks().toolchain, tiny.cache, Quiet())
    inside = python_site(runner, tmp_path / "work", site.host("python"), tmp_path / "log")
    with serving(tmp_path) as url:
        code = f"import urllib.request; urllib.request.urlopen({url!r})"
        assert "refused" in inside.attempt(inside.python, "-c", code).error
    assert "No such file" in inside.attempt(inside.python, "-c", f"open({__file__!r})").error
    assert "Read-only" in inside.attempt(inside.python, "-c", "open('../python/x', 'w')").error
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
    stack_file, events = load_stack(str(copy_stack(tmp_path))), Quiet()
    image = f"{registry}/base:1"
    monkeypatch.setenv("CUWHEELS_BASE_IMAGE", image)
    lock_image(stack_file, events)
    assert (base_image(stack_file), "not locked" in events.notes[0]) == (image, True)
    events = Quiet()
    for reason in ("No container: ", "lately failed to arrive"):
        runner = start_runner("auto", stack_file, tiny.locks().toolchain, tiny.cache, events)
        assert (runner.name, reason in events.notes[-1]) == ("sandbox", True)

    # An image of its own, so that the test's pulls leave the shared base as it is.
    tiny_image = ["podman", "import", "--quiet", "-", image]
    subprocess.run(
        tiny_image,
        input=subprocess.check_output(["tar", "-c", "-C", tmp_path, "registry.yml"]),
        check=True,
    )
    subprocess.run(["podman", "push", "--digestfile", tmp_path / "digest", image], check=True)
    subprocess.run(["podman", "rmi", image], check=True)
    lock_image(stack_file, events)
    subprocess.run(["podman", "rmi", image], check=True)
    assert base_image(stack_file) == f"{image}@{Path(tmp_path / 'digest').read_text()}"
