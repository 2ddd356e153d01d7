"""Real servers on this machine: MinIO, a Docker daemon, and a Dask scheduler with its workers."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager

import requests

from cuwheels.context import Context
from cuwheels.fetch import conda
from cuwheels.model.platforms import HOST_PLATFORM
from support.commands import wait_until
from support.http import free_port


@contextmanager
def running(*command, env=None):
    with subprocess.Popen(list(map(str, command)), env=os.environ | (env or {})) as process:
        try:
            yield process
        finally:
            process.kill()


def conda_program(package, name):
    ctx = Context()

    def install(prefix):
        conda.install(conda.solve([package], HOST_PLATFORM, "2.28", ctx), prefix, prefix, ctx)

    return ctx.cache.installed("program", package, install) / "bin" / name


@contextmanager
def minio(directory):
    """Yield the environment in which boto3 finds it."""
    address = f"127.0.0.1:{free_port()}"
    login = "only-for-tests"
    env = {"MINIO_ROOT_USER": login, "MINIO_ROOT_PASSWORD": login, "HOME": str(directory)}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}

    def is_ready():
        try:
            return requests.get(f"http://{address}/minio/health/cluster", timeout=5).ok
        except requests.ConnectionError:
            return False

    program = conda_program("minio-server", "minio")
    with running(program, "server", directory / "data", "--quiet", "--address", address, env=env):
        wait_until(is_ready)
        yield {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": login,
            "AWS_SECRET_ACCESS_KEY": login,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@contextmanager
def docker_daemon(base_image):
    """Yield the environment in which `docker` has `base_image`. root gets a daemon of its own."""
    if os.geteuid():
        yield {}
        return
    unpacked = "/opt/cuwheels-test-docker/usr"  # by .ci/prepare-machine
    env = {"PATH": f"{unpacked}/bin:{unpacked}/sbin:{os.environ['PATH']}:/usr/sbin"}
    with tempfile.TemporaryDirectory(prefix="dockerd-", dir="/var/tmp") as own:
        env["DOCKER_HOST"] = f"unix://{own}/socket"
        options = [f"--data-root={own}/data", f"--exec-root={own}/run", f"--pidfile={own}/pid"]
        options += [f"--host={env['DOCKER_HOST']}", "--log-level=fatal"]
        # It leaves this machine's network as it is.
        options += ["--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false"]

        def docker(*words, **more):
            return subprocess.run(["docker", *words], env=os.environ | env, **more)

        with running(shutil.which("dockerd", path=env["PATH"]), *options, env=env) as daemon:
            try:
                wait_until(lambda: docker("info", capture_output=True).returncode == 0)
                if base_image.startswith("localhost/"):
                    saved = subprocess.check_output(["podman", "save", "--quiet", base_image])
                    docker("load", "--quiet", input=saved, check=True)
                yield env
            finally:
                daemon.terminate()  # so that it ends its containerd, and unmounts
                daemon.wait(120)
                # A container on the host's network leaves this behind.
                if os.path.ismount(namespace := f"{own}/run/netns/default"):
                    subprocess.run(["umount", namespace], check=True)


@contextmanager
def dask_cluster(cache, workers, memory="8e9"):
    """Yield the address, the scheduler's process and the workers'. Each worker has one thread."""
    from distributed import Client

    address = f"tcp://127.0.0.1:{free_port()}"
    dask = [sys.executable, "-m", "dask"]
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = [*dask, "worker", address, *local, "--no-nanny", "--nthreads=1"]
    env = {"CUWHEELS_CACHE": str(cache.root), "DASK_LOGGING__DISTRIBUTED": "error"}
    with ExitStack() as stack:
        port = address.rpartition(":")[2]
        scheduler = stack.enter_context(
            running(*dask, "scheduler", *local, "--port", port, env=env)
        )
        started = [
            stack.enter_context(running(*worker, f"--resources=memory={memory}", env=env))
            for _ in range(workers)
        ]
        with Client(address, timeout=120, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == workers)
        yield address, scheduler, started
