"""Mocks of the parts of GitHub and the Hugging Face Hub that their real clients call.

They keep to the services' documented answers. `breaks` decides which uploads fail.
"""

import base64
import hashlib
import http.server
import itertools
import json
import re
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "token-only-for-tests"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Service:
    routes = ()

    def __init__(self):
        self.url, self.breaks, self.uploaded = None, lambda name: False, []

    def handler(service):
        class Handler(http.server.SimpleHTTPRequestHandler):
            def answer(self):
                url = urlsplit(self.path)
                self.query = {key: values[0] for key, values in parse_qs(url.query).items()}
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, content, headers = service.route(self, unquote(url.path))
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(content)

            do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

        return Handler

    def route(self, request, path):
        given = request.headers.get("Authorization", "")
        if request.command in ("POST", "PATCH", "DELETE") and not given.endswith(f" {TOKEN}"):
            return 401, {"message": f"Bad credentials: {given}", "error": given}, {}
        for pattern, name in self.routes:
            if match := re.fullmatch(pattern, f"{request.command} {path}"):
                status, content, *headers = getattr(self, name)(request, *match.groups())
                return status, content, headers[0] if headers else {}
        return 404, {"message": "Not Found"}, {}


class GitHub(Service):
    routes = (
        ("GET /repos/me/wheels", "repository"),
        ("GET /repos/me/wheels/releases/tags/(.+)", "release"),
        ("POST /repos/me/wheels/releases", "edit"),
        ("PATCH /repos/me/wheels/releases/([^/]+)", "edit"),
        ("GET /repos/me/wheels/releases/([^/]+)/assets", "list_assets"),
        ("POST /uploads/([^/]+)", "upload"),
        (r"GET /repos/me/wheels/releases/assets/(\d+)", "download"),
        (r"DELETE /repos/me/wheels/releases/assets/(\d+)", "delete"),
        ("(?:GET|HEAD) /me/wheels/releases/download/([^/]+)/(.+)", "download_by_name"),
    )
    PAGE = 3

    def __init__(self):
        super().__init__()
        self.notes, self.assets, self.numbers = {}, {}, itertools.count(1)
        self.rename = lambda name: name

    def repository(self, request):
        return 200, {"url": f"{self.url}/repos/me/wheels", "html_url": f"{self.url}/me/wheels"}

    def release(self, request, tag):
        if tag not in self.notes:
            return 404, {"message": "Not Found"}
        return 200, {
            "url": f"{self.url}/repos/me/wheels/releases/{tag}",
            "upload_url": f"{self.url}/uploads/{tag}{{?name,label}}",
            "tag_name": tag,
            "body": self.notes[tag],
        }

    def edit(self, request, tag=None):
        given = json.loads(request.body)
        self.notes[given["tag_name"]] = given["body"]
        return self.release(request, given["tag_name"])

    def described(self, number):
        _, name, content = self.assets[number]
        return {
            "url": f"{self.url}/repos/me/wheels/releases/assets/{number}",
            "name": name,
            "state": "starter" if content is None else "uploaded",
            # As with assets from before GitHub kept digests.
            "digest": f"sha256:{sha256(content)}" if content and number % 2 else None,
        }

    def list_assets(self, request, tag):
        numbers = [number for number, asset in self.assets.items() if asset[0] == tag]
        page = int(request.query.get("page", 1))
        following = f'<{self.url}{urlsplit(request.path).path}?page={page + 1}>; rel="next"'
        headers = {"Link": following} if len(numbers) > page * self.PAGE else {}
        return (
            200,
            list(map(self.described, numbers[(page - 1) * self.PAGE :][: self.PAGE])),
            headers,
        )

    def upload(self, request, tag):
        name, number = self.rename(request.query["name"]), next(self.numbers)
        if not request.body or any(asset[:2] == (tag, name) for asset in self.assets.values()):
            return 422, {"message": "Validation Failed", "errors": [{"code": "already_exists"}]}
        self.assets[number] = tag, name, None if self.breaks(name) else request.body
        if self.assets[number][2] is None:
            return 502, {"message": "Bad Gateway"}
        self.uploaded.append(name)
        return 201, self.described(number)

    def download(self, request, number):
        return 200, self.assets[int(number)][2]

    def delete(self, request, number):
        del self.assets[int(number)]
        return 204, b""

    def download_by_name(self, request, tag, name):
        found = [asset[2] for asset in self.assets.values() if asset[:2] == (tag, name)]
        return (200, found[0]) if found else (404, b"")


class Hub(Service):
    routes = (
        ("POST /api/repos/create", "create"),
        ("GET /api/models/me/wheels(?:/revision/main)?", "info"),
        ("POST /api/validate-yaml", "validate"),
        ("POST /api/models/me/wheels/preupload/main", "preupload"),
        ("POST /me/wheels.git/info/lfs/objects/batch", "batch"),
        ("PUT /storage/(.+)", "store"),
        ("POST /api/models/me/wheels/commit/main", "commit"),
        ("POST /api/models/me/wheels/paths-info/main", "paths"),
        (r"(?:GET|HEAD) /me/wheels/resolve/(?:main|[0-9a-f]{40})/(.+)", "resolve"),
    )
    NO_REPOSITORY = 404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"}

    def __init__(self):
        super().__init__()
        self.files, self.large = None, {}

    @property
    def head(self):
        return sha256(repr(self.files).encode())[:40]

    def create(self, request):
        status, self.files = 200 if self.files is None else 409, self.files or {}
        return status, {"url": f"{self.url}/me/wheels"}

    def info(self, request):
        return 200, {"id": "me/wheels", "sha": self.head}

    def validate(self, request):
        return 200 if json.loads(request.body)["content"].startswith("---\n") else 400, {}

    def preupload(self, request):
        paths = [file["path"] for file in json.loads(request.body)["files"]]
        modes = {path: "lfs" if path.endswith(".whl") else "regular" for path in paths}
        files = [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]
        return 200, {"files": files}

    def batch(self, request):
        objects = json.loads(request.body)["objects"]
        for each in objects:
            if each["oid"] not in self.large:
                each["actions"] = {"upload": {"href": f"{self.url}/storage/{each['oid']}"}}
        return 200, {"transfer": "basic", "objects": objects}

    def store(self, request, oid):
        self.large[oid] = request.body
        return 200, b""

    def commit(self, request):
        _, *lines = (json.loads(line)["value"] for line in request.body.splitlines())
        if any(self.breaks(line["path"].rpartition("/")[2]) for line in lines):
            return 500, {"error": "Internal error"}
        for line in lines:
            content = (
                self.large[line["oid"]] if "oid" in line else base64.b64decode(line["content"])
            )
            self.files[line["path"]] = content
            self.uploaded.append(line["path"].rpartition("/")[2])
        return 200, {
            "commitUrl": f"{self.url}/me/wheels/commit/{self.head}",
            "commitOid": self.head,
        }

    def paths(self, request):
        if self.files is None:
            return self.NO_REPOSITORY
        found = []
        for path in self.files.keys() & set(parse_qs(request.body.decode())["paths"]):
            digest, size = sha256(self.files[path]), len(self.files[path])
            lfs = (
                {"oid": digest, "size": size, "pointerSize": 130} if digest in self.large else None
            )
            found.append({"type": "file", "path": path, "size": size, "oid": "0" * 40, "lfs": lfs})
        return 200, found

    def resolve(self, request, path):
        if self.files is None:
            return self.NO_REPOSITORY
        if path not in self.files:
            return 404, {"error": "Entry not found"}, {"X-Error-Code": "EntryNotFound"}
        content = self.files[path]
        return 200, content, {"X-Repo-Commit": self.head, "ETag": f'"{sha256(content)}"'}
