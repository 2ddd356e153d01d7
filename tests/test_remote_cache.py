import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import free_port

from cuwheels.cli.running import How
from cuwheels.compile import remote
from cuwheels.compile.remote import Remote, RemoteCache
from cuwheels.compile.step_cache import StepCache, entry_name, pack_entry, unpack_entry
from cuwheels.errors import BadInput
from cuwheels.stores import Folder, open_store

KEY, FILES = "ab" * 32, {"-o": b"result" * 50, "stderr": b""}
NAME = f"steps-v1/{entry_name(KEY)}"
ENTRY = pack_entry(KEY, FILES)


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.toolchain)])
def store(request, tmp_path):
    is_folder = request.param == "folder"
    return open_store(str(tmp_path / "shared") if is_folder else request.getfixturevalue("bucket"))


@pytest.fixture
def machine(tmp_path):
    """Do something with one machine's step cache; return the result and the warnings."""

    def run(name, store, action, writable=True):
        notes = []
        shared = RemoteCache(Remote("", store, writable), notes.append)
        result = action(StepCache(tmp_path / name, shared))
        shared.close(30)
        return result, " ".join(notes)

    return run


def put(cache):
    cache.put(KEY, FILES)


def get(cache):
    return cache.get(KEY)


def test_a_step_reaches_another_machine_and_stays_there(store, machine, tmp_path):
    assert machine("b", store, get) == (None, "")
    machine("a", store, put)
    assert machine("b", store, get) == (FILES, "")
    assert StepCache(tmp_path / "b").get(KEY) == FILES


def test_a_step_from_before_is_uploaded_but_never_when_read_only(store, machine):
    machine("a", store, put, writable=False)
    assert (machine("a", store, get, writable=False)[0], store.size(NAME)) == (FILES, None)
    machine("a", store, get)
    assert store.read(NAME) == ENTRY


@pytest.mark.parametrize("content", [ENTRY[:-1], b"<html>", pack_entry("cd" * 32, FILES)])
def test_a_damaged_entry_is_a_miss_and_is_replaced(store, machine, content):
    store.write(NAME, content)
    found, warning = machine("a", store, get)
    assert (found, "damaged" in warning) == (None, True)
    machine("a", store, put)
    assert machine("b", store, get) == (FILES, "")


@given(st.integers(0, len(ENTRY) - 1), st.integers(1, 255))
def test_no_changed_byte_gives_other_files(at, flipped):
    changed = ENTRY[:at] + bytes([ENTRY[at] ^ flipped]) + ENTRY[at + 1 :]
    assert unpack_entry(KEY, changed) in (None, FILES)


def test_a_missing_bucket_or_server_is_only_a_warning(bucket, machine, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    assert "NoSuchBucket" in machine("a", open_store(f"{bucket}x"), put)[1]
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    found, warning = machine("b", open_store(bucket), get)
    assert (found, "reading failed: Could not connect" in warning) == (None, True)


def test_a_stalled_store_is_given_up_on(machine, monkeypatch, tmp_path):
    released, asked = threading.Event(), []

    class Stalled(Folder):
        def read(self, name):
            asked.append(name)
            released.wait()

    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0.05)
    found, warning = machine("a", Stalled(tmp_path), lambda cache: {get(cache) for _ in range(9)})
    released.set()
    assert (found, len(asked) <= 3, "too slow" in warning) == ({None}, True, True)


@pytest.mark.parametrize(
    ("access", "is_pinned", "writes"),
    [(None, True, True), (None, False, False), ("read", True, False), ("write", False, True)],
)
def test_only_a_pinned_source_writes_unless_told_otherwise(access, is_pinned, writes):
    how = How(remote_cache="folder", remote_access=access)
    assert how.for_pipeline(is_pinned).remote.writable == writes


def test_another_kind_of_url_is_refused():
    with pytest.raises(BadInput, match="'https://' is not a store"):
        open_store("https://user:token@example.invalid/cache")
