"""These tests need no network and no toolchain. Their directories mirror the package."""

import pytest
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
