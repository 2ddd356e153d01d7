import threading

import pytest
from support.remote_cache import RemoteCacheContract, get, machines

from cuwheels.compiler import remote
from cuwheels.compiler.remote import open_remote
from cuwheels.stores import DirectoryStore, open_store


class TestDirectory(RemoteCacheContract):
    @pytest.fixture
    def store(self, tmp_path):
        return open_store(str(tmp_path / "shared"))


def test_a_stalled_store_is_given_up_on(monkeypatch, tmp_path):
    machine, released, asked = machines(tmp_path), threading.Event(), []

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
    assert open_remote("directory", access, is_pinned).writable == writes
