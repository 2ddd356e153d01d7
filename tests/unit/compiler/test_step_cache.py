import zstandard
from hypothesis import given
from hypothesis import strategies as st
from support.remote_cache import ENTRY, FILES, KEY

from cuwheels import limits
from cuwheels.compiler.step_cache import pack_entry, unpack_entry


def test_too_large_a_cache_entry_is_a_miss(monkeypatch):
    entry = pack_entry("key", {"-o": b"code"})
    monkeypatch.setattr(limits, "CACHE_ENTRY", zstandard.frame_content_size(entry) - 1)
    assert unpack_entry("key", entry) is None


@given(st.integers(0, len(ENTRY) - 1), st.integers(1, 255))
def test_no_changed_byte_gives_other_files(at, flipped):
    changed = ENTRY[:at] + bytes([ENTRY[at] ^ flipped]) + ENTRY[at + 1 :]
    assert unpack_entry(KEY, changed) in (None, FILES)
