"""These tests need no network and no toolchain. Their directories mirror the package."""

import pytest
from support.index import package_index
from support.network import NetworkGuard


@pytest.fixture(scope="session")
def network_guard():
    guard = NetworkGuard()
    with guard.proxy():
        yield guard


@pytest.fixture(autouse=True)
def offline(network_guard, tmp_path_factory):
    """Give the test an empty cache, and fail it if it reaches beyond loopback."""
    with pytest.MonkeyPatch.context() as patch, network_guard.enforced():
        patch.setenv("CUWHEELS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def index(tmp_path_factory, monkeypatch):
    """The default index, with two torches. The test fails if any package's setup.py has run."""
    directory = tmp_path_factory.mktemp("index")
    monkeypatch.setenv("RAN_SETUP", str(directory / "ran"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(directory / "config"))
    with package_index(directory / "simple") as served:
        monkeypatch.setenv("UV_DEFAULT_INDEX", served.url)
        for version in ("2.11.0", "2.12.0"):
            served.wheel("torch", version)
        yield served
    assert not (directory / "ran").exists()
