"""Fuzz one of our own parsers with atheris: `check -- fuzz archs|fatbin|log [SECONDS]`."""

import io
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cuwheels"]):
    from cuwheels.check.logs.explain import explain_log
    from cuwheels.check.logs.signature import signatures
    from cuwheels.errors import BadInput
    from cuwheels.model.arch import parse_archs
    from cuwheels.wheel import fatbin


def fuzz_archs(data):
    try:
        archs = parse_archs(data.decode(errors="replace"), lambda: ["8.6"])
    except BadInput:
        return
    assert parse_archs(" ".join(map(str, archs))) == archs


def fuzz_fatbin(data):
    file = io.BytesIO(data)
    with suppress(fatbin.Malformed):
        for entry in list(fatbin.read_entries(file, 0, len(data))):
            assert entry.offset + entry.size <= len(data)
            fatbin.read_payload(file, entry)


def fuzz_log(data):
    assert all(1 <= each.line <= len(data) for each in explain_log(io.BytesIO(data)))


def fatbin_of(flags, payload):
    entry = fatbin._ENTRY.pack(2, 64, len(payload), len(payload), 0, 9, 80, flags, 8) + payload
    return fatbin._CONTAINER.pack(fatbin.FATBIN_MAGIC, 1, 16, len(entry)) + entry


TARGETS = {
    "archs": (fuzz_archs, [b"8.6;sm_90a, 12.0f+PTX", b"Hopper + ptx native compute_80"]),
    "fatbin": (
        fuzz_fatbin,
        [
            fatbin_of(0, bytes(8)),
            fatbin_of(fatbin._LZ4, b"\x80" + bytes(8)),
            fatbin_of(fatbin._ZSTD, fatbin.zstandard.compress(bytes(8))),
        ],
    ),
    "log": (
        fuzz_log,
        [
            *(f"error: {each.hints[0]} {each.patterns[0]}".encode() for each in signatures()),
            b"2026-12-01T10:00:00Z #1 2.3 \x1b[1mundefined symbol: _ZN3c104warnERKSs\r\n",
            "CMake Error at a:\n b".encode("utf-16"),
        ],
    ),
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    (target, seeds) = TARGETS[sys.argv[1]]
    seconds = sys.argv[2] if sys.argv[2:] else 180
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        limits = [f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=1024"]
        atheris.Setup([sys.argv[0], corpus, *limits], target)
        atheris.Fuzz()
