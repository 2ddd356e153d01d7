"""An installed cuwheels, run without root from an empty cache, as on a pod or a cluster's node."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import uv
from support.commands import Result
from support.projects import ROOT, write_recipe

from cuwheels.fetch import conda

NOBODY = 65534


class User:
    def __init__(self, home, tiny):
        self.home = home
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "CUWHEELS_CACHE"))
        }
        self.env = inherited | {"HOME": str(home), "TMPDIR": str(home)}
        self.identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        # Root's own Python may be out of an ordinary user's reach.
        prefix = home / "python"
        conda.install(tiny.locks().base.interpreter, prefix, prefix, tiny.ctx)
        install = [uv.find_uv_bin(), "pip", "install", "--quiet", "--compile-bytecode"]
        env = os.environ | {"UV_CACHE_DIR": str(tiny.cache.directory("uv"))}
        subprocess.run([*install, "-p", prefix / "bin/python", ROOT], env=env, check=True)

        work = shutil.copytree(tiny.directory, home / "work", ignore=lambda *_: ["cache", "dist"])
        # With the repository of its submodule, which it names by a relative path.
        sources = shutil.copytree(Path(tiny.pin["git"]).parent, work / "sources")
        write_recipe(work, tiny.pin | {"git": str(sources / "tiny")})
        if os.getuid() == 0:
            for path in (home, work, *work.rglob("*")):
                os.chown(path, NOBODY, NOBODY)
        else:
            self.identity = {}

    def start(self, verb, *arguments, **env):
        command = [self.home / "python/bin/cuwheels", verb, "tiny-ext.toml", "--archs=8.0"]
        if "--offline" in arguments:
            command = ["unshare", "--map-current-user", "--net", *command]
        return subprocess.Popen(
            [*command, "--stack=torch2.12.0-cu133.toml", *arguments],
            cwd=self.home / "work",
            env=self.env | env,
            umask=0o077,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **self.identity,
        )

    def build(self, *arguments, **env):
        process = self.start("build", "--json", "--offline", *arguments, **env)
        stdout, stderr = process.communicate()
        return Result(process.returncode, stdout, stderr).build

    def saved_steps(self):
        return len(list(self.home.glob(".cache/cuwheels/v1/steps/*/*.zst")))


@pytest.fixture(scope="module")
def user(tiny):
    # pytest's own directories are private, and /tmp may be too small for torch.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        yield User(Path(home), tiny)


@pytest.fixture(scope="module")
def fetched(user):
    """Torch and the toolchain, downloaded anew. Every build then runs with no network."""
    fetch = user.start("fetch")
    complaint = fetch.communicate()[1]
    assert fetch.returncode == 0, complaint


@pytest.mark.slow
def test_another_user_directory_locale_and_job_count_give_the_same_bytes(
    user, fetched, first_build
):
    built = user.build("--jobs=1", TZ="Asia/Tokyo", LC_ALL="POSIX", SOURCE_DATE_EPOCH="1700000000")
    assert built["runner"] == "sandbox"
    assert built["steps_cached"] == 0
    assert built["sha256"] == first_build.build["sha256"]


def test_own_recipes_add_to_the_shipped_ones_and_are_locked_in_the_users_directory(user):
    recipe = (user.home / "work/tiny-ext.toml").read_text()
    code = 'mkdir -p "$0" && cat > "$0/tiny-ext.toml" && "$1" lock tiny-ext --python 3.12'
    own = user.home / ".config/cuwheels"
    program = user.home / "python/bin/cuwheels"
    how = {"env": user.env, "cwd": "/", "text": True, **user.identity}
    subprocess.run(["sh", "-c", code, own / "recipes", program], input=recipe, check=True, **how)
    assert [path.name for path in own.glob("recipes/cuwheels.lock/**/*.toml")] == [
        "python3.12-tiny-ext.toml"
    ]
    for arguments in (["plan", "tiny-ext", "flash-attn"], ["plan", "--help"]):
        assert "flash-attn" in subprocess.check_output([program, *arguments], **how)


@pytest.mark.slow
def test_a_host_build_resumes_after_kill_9(user, fetched):
    # A sandbox build's ptxas steps would serve here too.
    shutil.rmtree(user.home / ".cache/cuwheels/v1/steps", ignore_errors=True)
    before = 2  # the probe's
    with user.start("build", "--runner=host", "--out=host", "--offline") as process:
        while user.saved_steps() <= before:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.kill()
    saved = user.saved_steps() - before
    assert not list(user.home.glob("work/host/*/*"))
    resumed = user.build("--runner=host", "--out=host")
    assert resumed["runner"] == "host"
    assert resumed["steps_cached"] == saved
    assert resumed["steps_run"] == 4 - saved
