"""Reading published compile results, from a directory and from several kinds of web server."""

import http.server
import json
import re
import threading
from pathlib import Path

import pytest
import zstandard
from support.http import serving
from support.remote_cache import FILES, NAME, get, put
from support.results import download, made_up_results, read_back

from cuwheels.cache import Cache
from cuwheels.compiler.remote import packs
from cuwheels.compiler.remote import store as remote
from cuwheels.compiler.remote.packs import INDEX_FILES
from cuwheels.compiler.remote.store import RemoteCache, open_remote
from cuwheels.compiler.step_cache import StepCache, shared_name
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.publish.backends import open_backend
from cuwheels.publish.results import ResultsToPublish, add_results


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


@pytest.fixture
def results(site, tmp_path):
    """Eight results, published in one pack."""
    cache = Cache(tmp_path / "publisher")
    results = made_up_results(cache, "a", 8)
    add_results(open_backend(str(site)), [ResultsToPublish(dict.fromkeys(results))], Context(cache))
    return results


def names(results):
    return [shared_name("steps", key) for key in results]


def with_ranges(before=lambda request: None):
    """A server that honours Range. `before` may answer in its place, and then returns True."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if before(self):
                return
            if not (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
                super().do_GET()
                return
            part = Path(self.translate_path(self.path)).read_bytes()[
                int(span[1]) : int(span[2]) + 1
            ]
            self.send_response(206)
            self.send_header("Content-Length", len(part))
            self.end_headers()
            self.wfile.write(part)

    return Handler


def test_the_format_is_as_it_was_released(site):
    pack = f"compile-results/{'0' * 64}.pack"
    index = {"format": 1, "packs": [{"path": pack, "entries": {"steps-v1/name": [2, 3]}}]}
    (site / "compile-results").mkdir(parents=True)
    (site / pack).write_bytes(b"abcdefg")
    (site / "compile-results/index.zst").write_bytes(zstandard.compress(json.dumps(index).encode()))
    assert download(site, ["steps-v1/name"])[0] == [b"cde"]


def test_lookups_run_in_parallel_and_ask_only_for_their_own_bytes(site, results):
    all_at_once = threading.Barrier(len(results), timeout=20)
    asked = []

    def wait_for_the_others(request):
        asked.append(Path(request.path).suffix)
        if "Range" in request.headers:
            all_at_once.wait()

    with serving(site, with_ranges(wait_for_the_others)) as url:
        assert read_back(url, results) == results
    assert asked == [".zst", *[".pack"] * len(results)]
    assert not all_at_once.broken


def test_a_server_that_ignores_range_sends_a_pack_once(site, results):
    asked = []

    class Counting(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append((Path(self.path).suffix, "Range" in self.headers))
            super().do_GET()

    with serving(site, Counting) as url:
        assert read_back(url, results) == results
        assert asked.count((".pack", False)) == 1
        asked.clear()
        reader = RemoteCache(open_remote(url, None), print)
        assert all(map(reader.download, names(results)))
        reader.close(0)
    assert asked == [(".zst", False), (".pack", True), (".pack", False)]


def test_the_storages_address_is_used_until_it_expires(site, results):
    redirects = []
    expired = set()

    def redirect(request):
        path, _, signature = request.path.partition("?")
        if signature in expired:
            request.send_error(403)
            return True
        if signature or not path.endswith(".pack"):
            return False
        redirects.append(path)
        request.send_response(302)
        request.send_header("Location", f"{path}?{len(redirects)}")
        request.end_headers()
        return True

    with serving(site, with_ranges(redirect)) as url:
        reader = RemoteCache(open_remote(url, None), print)
        assert all(map(reader.download, names(results)))
        assert len(redirects) == 2  # for the first range, and for any
        expired.add("2")
        assert all(map(reader.download, names(results)))
        assert len(redirects) == 4


def test_an_index_that_could_not_be_read_is_asked_for_again(site, results, monkeypatch):
    monkeypatch.setattr("cuwheels.fetch.http.RETRY_PAUSES", ())
    outage = iter([True])

    def fail_once(request):
        if is_down := next(outage, False):
            request.send_error(503)
        return is_down

    with serving(site, with_ranges(fail_once)) as url:
        reader = RemoteCache(open_remote(url, None), print)
        assert reader.download(names(results)[0]) is None
        assert reader.download(names(results)[0])


def test_one_whole_copy_of_the_index_is_enough(site, results):
    (site / INDEX_FILES[0]).write_bytes(b"<html>")
    assert read_back(site, results) == results


def index_with(**fields):
    return zstandard.compress(json.dumps({"format": 1} | fields).encode())


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is damaged"),
        (b"<html>", "is damaged"),
        (index_with()[:-1], "is damaged"),
        (zstandard.compress(b"[]"), "is damaged"),
        (index_with(packs=[{"path": "../wheels.json", "entries": {}}]), "is damaged"),
        (index_with(builds={"a.whl": ["a\n```"]}), "is damaged"),
        (index_with(format=2, shards=[]), "needs a newer cuwheels"),
    ],
)
def test_an_index_that_cannot_be_used_is_only_a_warning(site, results, content, problem):
    for name in INDEX_FILES:
        (site / name).write_bytes(content)
    found, warning = download(site, names(results))
    assert set(found) == {None}
    assert warning.count(problem) == 1


@pytest.mark.parametrize("damage", [Path.unlink, lambda pack: pack.write_bytes(b"short")])
def test_a_lost_pack_is_only_a_warning(site, results, damage):
    damage(next(site.glob("*/*.pack")))
    with serving(site) as url:
        found, warning = download(url, names(results))
    assert set(found) == {None}
    assert "missing or cut short" in warning


def test_an_entry_is_checked_against_its_key_and_kept(site, results, tmp_path):
    (pack,) = site.glob("*/*.pack")
    pack.write_bytes(b"x" * 100 + pack.read_bytes()[100:])
    notes = []
    (first, second, *_) = results
    cache = StepCache(tmp_path / "own", RemoteCache(open_remote(str(site), "read"), notes.append))
    assert get(cache, first) is None
    assert "damaged entry" in notes[0]
    assert get(cache, second) == results[second]
    pack.unlink()
    assert get(cache, second) == results[second]


@pytest.mark.parametrize(("access", "is_written"), [(None, False), ("write", True)])
def test_a_published_directory_is_written_only_on_request(
    site, results, tmp_path, access, is_written
):
    shared = RemoteCache(open_remote(str(site), access), print)
    put(StepCache(tmp_path / "own", shared))
    shared.close(30)
    assert (site / NAME).exists() == is_written
    other = StepCache(tmp_path / "other", RemoteCache(open_remote(str(site), "read"), print))
    assert get(other) == (FILES if is_written else None)


def test_packs_spill_into_further_directories(tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "PACKS_IN_A_DIRECTORY", 2)
    entries = [(name, name.encode() * 4) for name in "abcdefg"]
    written = list(packs.write_packs(entries, tmp_path / "pack", largest_file=9, packs_so_far=1))
    assert [(Path(pack.path).parent.name, "".join(pack.entries)) for pack in written] == [
        ("compile-results", "ab"),
        ("compile-results-2", "cd"),
        ("compile-results-2", "ef"),
        ("compile-results-3", "g"),
    ]


@pytest.mark.parametrize(
    ("location", "api", "address"),
    [
        ("hf://me/wheels", "", "https://huggingface.co/me/wheels/resolve/main/"),
        ("github://me/wheels", "", "https://github.com/me/wheels/releases/download/wheels-"),
        (
            "github://me/wheels",
            "https://git.example.invalid/api/v3",
            "https://git.example.invalid/me/wheels/releases/download/wheels-",
        ),
    ],
)
def test_a_service_is_read_by_its_download_addresses(location, api, address, monkeypatch):
    monkeypatch.delenv("HF_ENDPOINT", raising=False)
    monkeypatch.setenv("GITHUB_API_URL", api)
    store = remote.open_remote(location, None).store
    assert store.address(INDEX_FILES[0]) == f"{address}compile-results/index.zst"


@pytest.mark.parametrize(
    ("location", "access", "advice"),
    [
        ("hf://me/wheels", "write", "publish --compile-results"),
        ("github://wheels", None, "github://OWNER/NAME"),
        ("ftp://me/wheels", None, "hf://OWNER/NAME"),
    ],
)
def test_a_bad_location_gets_a_next_step(location, access, advice):
    with pytest.raises(BadInput) as failure:
        open_remote(location, access)
    assert advice in failure.value.fix
