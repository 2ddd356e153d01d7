"""HTTP servers on loopback."""

import http.server
import socket
import threading
from contextlib import contextmanager


@contextmanager
def serving(directory, handler=http.server.SimpleHTTPRequestHandler):
    class Handler(handler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=directory)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def cutting_short(times):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            nonlocal times
            if self.path.endswith(".tar.gz") and times > 0:
                times -= 1
                output.write(source.read(100))
            else:
                super().copyfile(source, output)

    return Handler


@contextmanager
def mock_service(service):
    with serving(".", service.handler()) as service.url:
        yield service


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


JSON_TYPE = "application/vnd.pypi.simple.v1+json"


class Negotiating(http.server.SimpleHTTPRequestHandler):
    """Reads a bare + as a space, as S3 does, and serves JSON to those who ask for it."""

    def translate_path(self, path):
        if path.endswith("/") and JSON_TYPE in self.headers.get("Accept", ""):
            path += "index.json"
        return super().translate_path(path.replace("+", " "))

    def guess_type(self, path):
        return JSON_TYPE if path.endswith("index.json") else super().guess_type(path)
