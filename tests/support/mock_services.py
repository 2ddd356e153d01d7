"""Mocks of the parts of GitHub and the Hugging Face Hub that their real clients call.

They keep to the services' documented answers. `breaks` decides which uploads fail.
"""

import base64
import hashlib
import http.server
import itertools
import json
import re
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

from support.mock_actions import serve_pages

TOKEN = "token-only-for-tests"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Service:
    routes = ()

    def __init__(self):
        self.url = None
        self.breaks = lambda name: False
        self.uploaded = []
        self.requests = []

    def handler(service):
        class Handler(http.server.SimpleHTTPRequestHandler):
            def answer(self):
                url = urlsplit(self.path)
                self.query = {key: values[0] for key, values in parse_qs(url.query).items()}
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, content, headers = service.route(self, unquote(url.path))
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
                if span and status == 200:
                    first = int(span[1])
                    last = min(int(span[2]), len(content) - 1)
                    headers = headers | {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
                    status = 206
                    content = content[first : last + 1]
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
        self.requests.append((path, given))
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
        ("DELETE /repos/me/wheels/releases/([^/]+)", "delete_release"),
        ("DELETE /repos/me/wheels/git/refs/tags/(.+)", "delete_tag"),
        ("GET /repos/me/wheels/releases/([^/]+)/assets", "list_assets"),
        ("POST /uploads/([^/]+)", "upload"),
        (r"GET /repos/me/wheels/releases/assets/(\d+)", "download"),
        (r"DELETE /repos/me/wheels/releases/assets/(\d+)", "delete"),
        ("(?:GET|HEAD) /me/wheels/releases/download/([^/]+)/(.+)", "download_by_name"),
    )
    PAGE = 3

    def __init__(self):
        super().__init__()
        self.notes = {}
        self.assets = {}
        self.numbers = itertools.count(1)
        self.rename = lambda name: name
        self.tags = set()
        self.times_listed = 0
        self.is_private = self.is_immutable = self.is_empty = self.is_read_only = False
        self.retry_after = []
        self.lag = 0
        """How many of the newest assets the list does not show yet."""
        self.too_many = 0
        """How many further requests get a bare 429."""

    def route(self, request, path):
        if self.too_many and request.command == "POST":
            self.too_many -= 1
            return 429, {"message": "Too Many Requests"}, {}
        return super().route(request, path)

    def repository(self, request):
        return 200, {
            **{"url": f"{self.url}/repos/me/wheels", "html_url": f"{self.url}/me/wheels"},
            **{"id": 1, "owner": {"login": "me"}, "default_branch": "main"},
            "private": self.is_private,
        }

    def release(self, request, tag):
        if tag not in self.notes:
            return 404, {"message": "Not Found"}
        return 200, {
            "url": f"{self.url}/repos/me/wheels/releases/{tag}",
            "upload_url": f"{self.url}/uploads/{tag}{{?name,label}}",
            "tag_name": tag,
            "body": self.notes[tag],
            "immutable": self.is_immutable,
        }

    def edit(self, request, tag=None):
        if self.is_read_only:
            return 403, {"message": "Resource not accessible by integration"}
        if self.is_empty:
            errors = [{"resource": "Release", "code": "custom", "message": "Repository is empty."}]
            return 422, {"message": "Validation Failed", "errors": errors}
        given = json.loads(request.body)
        if given.get("prerelease") and given.get("make_latest", "true") == "true":
            return 422, {"message": "Latest release cannot be draft or prerelease."}
        tag = tag or given["tag_name"]
        self.notes[tag] = given.get("body", "")
        self.tags.add(tag)
        return self.release(request, tag)

    def delete_release(self, request, tag):
        del self.notes[tag]
        return 204, b""

    def delete_tag(self, request, tag):
        self.tags.remove(tag)
        return 204, b""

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
        shown = list(self.assets)[: len(self.assets) - self.lag]
        numbers = [number for number in shown if self.assets[number][0] == tag]
        page = int(request.query.get("page", 1))
        self.times_listed += page == 1
        following = f'<{self.url}{urlsplit(request.path).path}?page={page + 1}>; rel="next"'
        headers = {"Link": following} if len(numbers) > page * self.PAGE else {}
        return (
            200,
            list(map(self.described, numbers[(page - 1) * self.PAGE :][: self.PAGE])),
            headers,
        )

    def upload(self, request, tag):
        if self.retry_after:
            return 403, {"message": "Secondary rate limit"}, {"Retry-After": self.retry_after.pop()}
        name = self.rename(request.query["name"])
        number = next(self.numbers)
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
        return (200, found[0]) if any(found) else (404, b"")


class GitHubWithActions(GitHub):
    """Also what the workflows ask of their own repository. Artifacts are `RUN/NAME` directories."""

    routes = (
        *GitHub.routes,
        ("GET /repos/me/wheels/pages", "show_pages"),
        ("POST /repos/me/wheels/pages/deployments", "deploy"),
        ("GET /identity", "identity"),
        ("GET /repos/me/wheels/git/commits/.+", "show_commit"),
        ("POST /repos/me/wheels/git/commits", "make_commit"),
        ("GET /repos/me/wheels/git/ref/(.+)", "show_ref"),
        ("(?:POST|PATCH) /repos/me/wheels/git/refs/?(.*)", "set_ref"),
        ("GET /repos/me/wheels/environments/github-pages", "environment"),
        ("GET /repos/me/wheels/environments/github-pages/deployment-branch-policies", "policies"),
        ("GET /repos/me/wheels/actions/artifacts", "list_artifacts"),
        ("GET /repos/me/wheels/actions/workflows", "list_workflows"),
        ("(?:PUT|POST) /repos/me/wheels/actions/workflows/(.+)", "act_on_workflow"),
        ("GET /repos/me/wheels/pulls", "list_pulls"),
        ("POST /repos/me/wheels/pulls", "open_pull"),
        (r"GET /repos/me/wheels/pulls/(\d+)", "show_pull"),
        (r"POST /repos/me/wheels/issues/(\d+)/comments", "comment"),
    )

    def __init__(self, artifacts, pages_url="https://me.example.invalid/wheels"):
        super().__init__()
        self.artifacts = artifacts
        self.runs = {}
        self.pages = {"build_type": "workflow", "html_url": f"{pages_url}/"}
        self.deploying_branches = ["main"]
        self.refs = {}
        self.pulls = []
        self.comments = []
        self.workflow_calls = []

    def show_pages(self, request):
        return (200, self.pages) if self.pages else (404, {"message": "Not Found"})

    def identity(self, request):
        return 200, {"value": "identity"}

    def show_commit(self, request):
        return 200, {"tree": {"sha": "0" * 40}}

    def make_commit(self, request):
        return 201, {"sha": sha256(request.body)[:40]}

    def show_ref(self, request, name):
        return (200, {"ref": name}) if name in self.refs else (404, {"message": "Not Found"})

    def set_ref(self, request, name):
        given = json.loads(request.body)
        name = name or given["ref"].removeprefix("refs/")
        if name in self.refs and not given.get("force"):
            return 422, {"message": "Reference already exists"}
        self.refs[name] = given["sha"]
        return 200, {}

    def deploy(self, request):
        """It takes only a commit that has been pushed."""
        given = json.loads(request.body)
        if given["pages_build_version"] not in self.refs.values() or not given["oidc_token"]:
            return 404, {"message": "Not Found"}
        (artifact,) = self.artifacts.glob(f"{given['artifact_id']}/pages-*")
        serve_pages(artifact, self.artifacts.with_name("pages"))
        return 200, {}

    def environment(self, request):
        policy = {"protected_branches": False, "custom_branch_policies": True}
        return 200, {"deployment_branch_policy": policy}

    def policies(self, request):
        rules = [{"name": name, "type": "branch"} for name in self.deploying_branches]
        return 200, {"branch_policies": rules}

    def list_artifacts(self, request):
        usual = {"head_repository_id": 1, "head_branch": "main"}
        newest_first = sorted(self.artifacts.glob("*/*"), key=lambda path: -path.stat().st_mtime_ns)
        listed = [
            {"name": path.name, "expired": False}
            | {"workflow_run": usual | self.runs.get(run, {}) | {"id": run}}
            for path in newest_first
            if (run := int(path.parent.name))
        ]
        return 200, {"artifacts": listed}

    def list_workflows(self, request):
        states = {"rebuild.yml": "active", "reproduce.yml": "disabled_manually"}
        base = f"{self.url}/repos/me/wheels/actions/workflows"
        listed = [
            {"path": f".github/workflows/{name}", "state": state, "url": f"{base}/{name}"}
            for name, state in states.items()
        ]
        return 200, {"workflows": listed}

    def act_on_workflow(self, request, what):
        self.workflow_calls.append((what, json.loads(request.body or "null")))
        return 204, b""

    def list_pulls(self, request):
        return 200, [self.show_pull(request, n)[1] for n in range(1, len(self.pulls) + 1)]

    def open_pull(self, request):
        self.pulls.append(json.loads(request.body))
        return self.show_pull(request, len(self.pulls))

    def show_pull(self, request, number):
        base = f"{self.url}/repos/me/wheels"
        urls = {"url": f"{base}/pulls/{number}", "issue_url": f"{base}/issues/{number}"}
        return 200, urls | {"number": int(number)}

    def comment(self, request, number):
        self.comments.append(json.loads(request.body)["body"])
        return 201, {}


class Hub(Service):
    routes = (
        ("POST /api/repos/create", "create"),
        ("GET /api/models/me/wheels(?:/revision/main)?", "info"),
        ("GET /api/models/me/wheels/auth-check/write", "check_token"),
        ("POST /api/validate-yaml", "validate"),
        ("POST /api/models/me/wheels/preupload/main", "preupload"),
        ("POST /me/wheels.git/info/lfs/objects/batch", "batch"),
        ("PUT /storage/(.+)", "store"),
        ("POST /api/models/me/wheels/commit/main", "commit"),
        ("POST /api/models/me/wheels/paths-info/main", "paths"),
        (r"(?:GET|HEAD) /me/wheels/resolve/(?:main|[0-9a-f]{40})/(.+)", "resolve"),
        ("GET /signed/(.+)", "signed"),
    )
    NO_REPOSITORY = 404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"}

    def __init__(self):
        super().__init__()
        self.files = None
        self.large = {}

    @property
    def head(self):
        return sha256(repr(self.files).encode())[:40]

    def create(self, request):
        status = 200 if self.files is None else 409
        self.files = self.files or {}
        return status, {"url": f"{self.url}/me/wheels"}

    def info(self, request):
        if self.files is None:
            return self.NO_REPOSITORY
        return 200, {"id": "me/wheels", "sha": self.head, "private": False}

    def check_token(self, request):
        return (200, {}) if request.headers["Authorization"].endswith(TOKEN) else (403, {})

    def validate(self, request):
        return 200 if json.loads(request.body)["content"].startswith("---\n") else 400, {}

    def preupload(self, request):
        paths = [file["path"] for file in json.loads(request.body)["files"]]
        binary = ".whl", ".pack", ".zst"
        modes = {path: "lfs" if path.endswith(binary) else "regular" for path in paths}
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
            digest = sha256(self.files[path])
            size = len(self.files[path])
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
        if path.endswith(".pack") and request.command == "GET":
            signature = urlencode({"range": request.headers.get("Range", "")})
            return 302, b"", {"Location": f"{self.url}/signed/{path}?{signature}"}
        return 200, content, {"X-Repo-Commit": self.head, "ETag": f'"{sha256(content)}"'}

    def signed(self, request, path):
        """The storage serves only the range for which the Hub signed, if it signed for one."""
        if request.query.get("range") not in (None, request.headers.get("Range")):
            return 403, b""
        return 200, self.files[path]
