"""Keeping a test, and the programs that it starts, on this machine."""

import http.server
import ipaddress
import socket
from contextlib import contextmanager

import pytest

from support.http import serving

PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class NetworkGuard:
    """Refuses every host but loopback, and remembers which were asked for.

    This process is stopped at its sockets. Programs such as uv and git are given a proxy.
    """

    def __init__(self):
        self.refused = []
        self.proxy_url = None

    @contextmanager
    def proxy(self):
        refused = self.refused

        class Handler(http.server.SimpleHTTPRequestHandler):
            def refuse(self):
                refused.append(self.path)
                self.send_error(403)

            do_CONNECT = do_GET = do_HEAD = do_POST = do_PUT = refuse

        with serving(".", Handler) as self.proxy_url:
            yield

    def check(self, host):
        if not is_loopback(host):
            self.refused.append(host)
            raise ConnectionRefusedError(f"A unit test may not reach {host}.")

    @contextmanager
    def enforced(self):
        """Fail at the end, since the code under test may have caught the refusal."""

        def checked(connect):
            def checked_connect(client, address):
                if client.family != socket.AF_UNIX:
                    self.check(address[0])
                return connect(client, address)

            return checked_connect

        def checked_lookup(host, *arguments, lookup=socket.getaddrinfo, **options):
            self.check(host or "localhost")
            return lookup(host, *arguments, **options)

        self.refused.clear()
        with pytest.MonkeyPatch.context() as patch:
            for name in ("connect", "connect_ex"):
                patch.setattr(socket.socket, name, checked(getattr(socket.socket, name)))
            patch.setattr(socket, "getaddrinfo", checked_lookup)
            variables = dict.fromkeys(PROXY_VARIABLES, self.proxy_url)
            for name, value in (variables | {"no_proxy": "127.0.0.1,localhost,::1"}).items():
                patch.setenv(name, value)
                patch.setenv(name.upper(), value)
            yield
        if self.refused:
            pytest.fail(f"A unit test tried to reach {self.refused}. Move it to tests/integration.")
