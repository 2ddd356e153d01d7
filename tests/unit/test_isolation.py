"""The fixture that keeps unit tests offline. A server on loopback plays the other host."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from support import network
from support.http import serving


@pytest.fixture
def guard():
    guard = network.NetworkGuard()
    with guard.proxy():
        yield guard


@pytest.mark.parametrize(
    ("host", "allowed"),
    [
        ("127.0.0.1", True),
        ("::1", True),
        ("localhost", True),
        ("192.0.2.1", False),
        ("a.invalid", False),
    ],
)
def test_only_loopback_is_allowed(host, allowed):
    assert network.is_loopback(host) == allowed


def test_a_connection_fails_the_test_even_if_the_error_is_caught(guard, tmp_path, monkeypatch):
    with serving(tmp_path) as url, socket.socket() as client:
        monkeypatch.setattr(network, "is_loopback", lambda host: False)
        address = "127.0.0.1", int(url.rpartition(":")[2])
        with (
            pytest.raises(pytest.fail.Exception, match="tried to reach"),
            guard.enforced(),
            pytest.raises(ConnectionRefusedError, match="may not reach"),
        ):
            client.connect(address)


def test_another_programs_request_fails_the_test(guard, tmp_path):
    with (
        serving(tmp_path) as url,
        pytest.raises(pytest.fail.Exception, match=url),
        guard.enforced(),
    ):
        env = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
        subprocess.run(["git", "ls-remote", url], env=env, capture_output=True)


def test_the_cache_starts_empty():
    assert not list(Path(os.environ["CUWHEELS_CACHE"]).iterdir())
