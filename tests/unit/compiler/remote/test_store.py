import http.server
import threading

import pytest
from support.commands import wait_until
from support.http import serving
from support.remote_cache import ENTRY, FILES, NAME, RemoteCacheContract, get, machines, put

from cuwheels.compiler.remote import store as remote
from cuwheels.compiler.remote.store import open_remote
from cuwheels.errors import BadInput
from cuwheels.fetch.stores import DirectoryStore, open_store


class TestDirectory(RemoteCacheContract):
    @pytest.fixture
    def store(self, tmp_path):
        return open_store(str(tmp_path / "shared"))


def test_a_stalled_store_is_left_alone(monkeypatch, tmp_path):
    machine = machines(tmp_path)
    released = threading.Event()
    asked = []

    class Stalled(DirectoryStore):
        def read(self, name):
            asked.append(name)
            released.wait()

    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0.05)
    found, warning = machine("a", Stalled(tmp_path), lambda cache: {get(cache) for _ in range(9)})
    released.set()
    assert found == {None}
    assert 1 <= len(asked) <= 3
    assert "too slow" in warning


@pytest.mark.parametrize(
    ("access", "is_pinned", "writes"),
    [(None, True, True), (None, False, False), ("read", True, False), ("write", False, True)],
)
def test_only_a_pinned_source_writes_unless_told_otherwise(access, is_pinned, writes):
    remote = open_remote("directory", access)
    assert (remote if is_pinned else remote.for_unpinned_sources()).writable == writes


class Flaky(DirectoryStore):
    """It is down while it holds a file of that name."""

    def read(self, name):
        self.check()
        return super().read(name)

    def write(self, name, content):
        self.check()
        super().write(name, content)

    def check(self):
        if (self.path / "down").exists():
            raise OSError("it is down")


def test_reading_starts_again_after_a_pause(monkeypatch, tmp_path):
    store = Flaky(tmp_path)
    now = [0]
    store.write(NAME, ENTRY)
    (tmp_path / "down").touch()

    def through_an_outage(cache):
        monkeypatch.setattr(remote.time, "monotonic", lambda: now[0])
        during = {get(cache) for _ in range(9)}
        (tmp_path / "down").unlink()
        while_paused = get(cache)
        now[0] += remote.FIRST_PAUSE_SECONDS
        return [*during, while_paused, get(cache)]

    assert machines(tmp_path)("a", store, through_an_outage)[0] == [None, None, FILES]


def test_what_an_outage_kept_back_is_uploaded_at_the_end(tmp_path):
    (tmp_path / "down").touch()

    def through_an_outage(cache):
        put(cache)
        wait_until(lambda: cache.remote._postponed)
        (tmp_path / "down").unlink()

    machines(tmp_path)("a", Flaky(tmp_path), through_an_outage)
    assert (tmp_path / NAME).read_bytes() == ENTRY


class LikeABucket(http.server.SimpleHTTPRequestHandler):
    def send_error(self, code, message=None):
        super().send_error(403)


@pytest.mark.parametrize("handler", [http.server.SimpleHTTPRequestHandler, LikeABucket])
def test_a_static_copy_is_read_after_any_number_of_misses(tmp_path, handler):
    machine = machines(tmp_path)
    machine("a", open_store(str(tmp_path / "site/cache")), put)

    def after_misses(cache):
        assert {get(cache, f"{number:064}") for number in range(5)} == {None}
        return get(cache)

    with serving(tmp_path / "site", handler) as url:
        copy = open_remote(f"{url}/cache/", None)
        assert machine("b", copy.store, after_misses, copy.writable) == (FILES, "")


def test_a_static_copy_that_refuses_everything_may_need_a_login(tmp_path):
    with serving(tmp_path, LikeABucket) as url:
        store = open_remote(url, None).store
        assert "needs a login" in machines(tmp_path)("a", store, get, False)[1]


def test_a_static_copy_cannot_be_written():
    with pytest.raises(BadInput, match=r"^https://example\.invalid can only be read"):
        open_remote("https://me:secret@example.invalid", "write")
