import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from support.remote_cache import ENTRY, FILES, KEY, NAME, get, put

from cuwheels.compiler.remote.store import RemoteCache, open_remote
from cuwheels.compiler.step_cache import StepCache, pack_entry, unpack_entry
from cuwheels.fetch.stores import DirectoryStore


def test_too_large_a_cache_entry_is_a_miss(monkeypatch):
    entry = pack_entry("key", {"-o": b"code"})
    monkeypatch.setattr(
        "cuwheels.compiler.step_cache.MAX_CACHE_ENTRY", zstandard.frame_content_size(entry) - 1
    )
    assert unpack_entry("key", entry) is None


@given(st.integers(0, len(ENTRY) - 1), st.integers(1, 255))
def test_no_changed_byte_gives_other_files(at, flipped):
    changed = ENTRY[:at] + bytes([ENTRY[at] ^ flipped]) + ENTRY[at + 1 :]
    assert unpack_entry(KEY, changed) in (None, FILES)


@pytest.mark.parametrize(
    ("writer", "reader", "is_served"),
    [
        (None, None, True),
        (None, "b", True),
        ("a", "a", True),
        ("a", "b", False),
        ("a", None, False),
    ],
)
def test_only_an_included_pins_results_serve_other_packages(tmp_path, writer, reader, is_served):
    def cache(machine, owner):
        remote = RemoteCache(open_remote(str(tmp_path / "shared"), "write"), print)
        return StepCache(tmp_path / machine, remote, owner=owner)

    put(first := cache("first", writer))
    first.remote.close(30)
    for machine in ("first", "second"):
        assert get(cache(machine, reader)) == (FILES if is_served else None)


def test_one_remotes_results_are_not_used_for_another(tmp_path):
    def cache(location):
        remote = RemoteCache(open_remote(str(tmp_path / location), "read"), print)
        return StepCache(tmp_path / "own", remote)

    DirectoryStore(tmp_path / "doubted").write(NAME, ENTRY)
    assert get(cache("doubted")) == FILES
    assert get(cache("trusted")) is None
