"""Damaged downloads are mended, and the user's settings cannot change a locked install."""

import os
import sys
from pathlib import Path

import pytest
from support.http import serving
from support.trees import write_files
from support.wheels import made_up_wheel, repack

from cuwheels.cache import Cache
from cuwheels.context import Context
from cuwheels.errors import FetchFailed
from cuwheels.fetch import pypi
from cuwheels.model.lock import PypiPackage
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.util import file_digest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install a locked package from an index on loopback, with the real uv."""
    (tmp_path / "index/small").mkdir(parents=True)
    wheel = repack(made_up_wheel(tmp_path, "small", "1", None), tmp_path / "index/small")
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')

    def run(target, sha256=None):
        package = PypiPackage(name="small", version="1", sha256=(sha256 or file_digest(wheel),))
        pypi.install(
            [package],
            Path(sys.executable),
            HOST_PLATFORM,
            Context(Cache(tmp_path)),
            tmp_path / target,
        )
        return (tmp_path / target / "small.py").exists()

    with serving(tmp_path / "index") as run.url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", run.url)
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
        yield run


@pytest.mark.parametrize("lost", ["small.py", "*.dist-info/WHEEL"])
def test_a_damaged_pypi_download_is_fetched_again(install, tmp_path, lost):
    assert install("first")
    next(tmp_path.glob(f"v1/uv/archive-*/*/{lost}")).unlink()
    assert install("second")


@pytest.mark.parametrize(
    "variable", ["UV_EXCLUDE_NEWER=2001-01-01", "UV_NO_BINARY=1", "UV_OVERRIDE=absent.txt"]
)
def test_uvs_variables_do_not_choose_locked_packages(install, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    assert install("target")


def test_uvs_file_gives_its_index_but_not_its_choices(install, tmp_path):
    del os.environ["UV_DEFAULT_INDEX"]
    settings = f"""exclude-newer = "2001-01-01"
        [pip]
        no-binary = [":all:"]
        torch-backend = "cpu"
        [[index]]
        url = "{install.url}"
        default = true
    """
    write_files(tmp_path, {"config/uv/uv.toml": settings})
    assert install("target")


def test_a_failure_of_uv_gets_the_advice_for_its_own_cause(install, tmp_path, monkeypatch):
    def advice(*arguments):
        with pytest.raises(FetchFailed) as failure:
            install(*arguments)
        return failure.value.fix

    assert "another file than the lock names" in advice("target", "0" * 64)
    (tmp_path / "file").touch()
    assert "proxy" not in advice("file/target")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:1")
    assert "Check the network" in advice("target")
