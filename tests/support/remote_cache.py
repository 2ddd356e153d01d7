"""What a remote cache has to do in any store, for the tests of each to inherit."""

import pytest

from cuwheels.compiler.remote.store import Remote, RemoteCache
from cuwheels.compiler.step_cache import StepCache, entry_name, pack_entry
from cuwheels.fetch.stores import DirectoryStore

KEY = "ab" * 32
FILES = {"-o": b"result" * 50, "stderr": b""}
NAME = f"steps-v1/{entry_name(KEY)}"
ENTRY = pack_entry(KEY, FILES)


def machines(tmp_path):
    """Return a function that acts on one machine's step cache, giving the result and warnings."""

    def run(name, store, action, writable=True):
        notes = []
        shared = RemoteCache(Remote("", store, writable), notes.append)
        result = action(StepCache(tmp_path / name, shared))
        shared.close(30)
        return result, " ".join(notes)

    return run


def put(cache):
    cache.put(KEY, FILES)


def get(cache, key=KEY):
    found = cache.find(key)
    return found and found.files


class RemoteCacheContract:
    """A subclass comes with a `store` fixture."""

    @pytest.fixture
    def machine(self, tmp_path):
        return machines(tmp_path)

    def test_a_step_reaches_another_machine_for_as_long_as_that_names_the_remote(
        self, store, machine, tmp_path
    ):
        found, warning = machine("b", store, get)
        assert found is None
        assert warning == ""
        machine("a", store, put)
        found, warning = machine("b", store, get)
        assert found == FILES
        assert warning == ""
        assert machine("b", DirectoryStore(tmp_path / "emptied"), get)[0] == FILES
        assert get(StepCache(tmp_path / "b")) is None

    def test_a_step_from_before_is_uploaded_but_never_when_read_only(self, store, machine):
        machine("a", store, put, writable=False)
        assert machine("a", store, get, writable=False)[0] == FILES
        assert store.size(NAME) is None
        machine("a", store, get)
        assert store.read(NAME) == ENTRY

    @pytest.mark.parametrize("content", [ENTRY[:-1], b"<html>", pack_entry("cd" * 32, FILES)])
    def test_a_damaged_entry_is_a_miss_and_is_replaced(self, store, machine, content):
        store.write(NAME, content)
        found, warning = machine("a", store, get)
        assert found is None
        assert "damaged" in warning
        machine("a", store, put)
        found, warning = machine("b", store, get)
        assert found == FILES
        assert warning == ""
