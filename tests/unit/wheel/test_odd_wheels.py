"""Odd wheels and listings end in a message, and never drive the terminal."""

import json
import struct
import sys
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.commands import assert_answers, in_process
from support.wheels import RECORD, made_up_wheel

HEAD = "Metadata-Version: 2.1\nName: w\nVersion: 1\n"
EMPTY_FATBIN = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 0)


def wheel_with(directory, files, compression=zipfile.ZIP_DEFLATED):
    base = {"METADATA": HEAD, "WHEEL": "Wheel-Version: 1.0\nTag: py3-none-any\n", "RECORD": ""}
    directory.mkdir(exist_ok=True)
    with zipfile.ZipFile(directory / "w-1-py3-none-any.whl", "w", compression) as wheel:
        for name, content in (base | files).items():
            wheel.writestr(name if "/" in name else f"w-1.dist-info/{name}", content)
    return directory / "w-1-py3-none-any.whl"


ODD_FIELDS = [
    "Name: wé",
    "Version: one",
    "Requires-Python: ≥3.10",
    "Requires-Dist: torch ==",
    "Requires-Dist: x @ https://example.invalid/josé/x.whl",
    "Requires-Dist: torch; python_version ~= 'three'",
    "Requires-Dist: torch; 'a' in extras",
    "Requires-Dist: torch; " + "(" * 2000 + "os_name == 'a'" + ")" * 2000,
]


@pytest.mark.parametrize("field", ODD_FIELDS, ids=lambda field: field[:40])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_odd_metadata(tmp_path, field, encoding):
    content = f"{field}\n{HEAD}".encode(encoding, errors="replace")
    wheel = wheel_with(tmp_path / "dist", {"METADATA": content})
    assert_answers("index", wheel.parent, "--out", tmp_path / "site")
    if encoding == "utf-8":
        assert_answers("doctor", wheel, "--env", sys.executable)


@pytest.mark.parametrize(
    "change",
    [
        {"version": "one"},
        {"cuda": "thirteen"},
        {"python": "three"},
        {"targets": ["fast"]},
        {"torch": {"version": "two", "cuda": "x", "commit": None}},
        {"pypi": {"build": [{"name": "torch", "version": "two", "sha256": []}]}},
        {"pypi": {"build": [{"name": "torch", "version": "two.cu130", "sha256": []}]}},
    ],
)
def test_an_odd_record(tmp_path, change):
    record = json.dumps(RECORD | {"version": "1"} | change)
    wheel = wheel_with(tmp_path / "dist", {"cuwheels.json": record})
    assert_answers("index", wheel.parent, "--out", tmp_path / "site")


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_no_changed_byte_of_a_zip_is_a_crash(tmp_path, data):
    compression = data.draw(st.sampled_from([0, 8, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]))
    wheel = wheel_with(tmp_path, {"w/a.fatbin": EMPTY_FATBIN}, compression)
    content = bytearray(wheel.read_bytes())
    content[data.draw(st.integers(0, 400)) * len(content) // 401] ^= data.draw(st.integers(1, 255))
    wheel.write_bytes(content)
    assert_answers("inspect", wheel)


def test_a_password_is_named(tmp_path):
    wheel = wheel_with(tmp_path, {})
    content = bytearray(wheel.read_bytes())
    content[content.index(b"PK\x01\x02") + 8] |= 1
    wheel.write_bytes(content)
    assert "has a password" in assert_answers("inspect", wheel).stderr


def test_a_deep_report_or_listing(tmp_path):
    wheel = made_up_wheel(tmp_path / "dist", "w", "1", RECORD)
    wheel.with_name(f"{wheel.name}.report.json").write_text('{"a":' * 100_000)
    assert "[metadata]" in assert_answers("publish", wheel.parent, "--to", tmp_path / "to").stderr
    (tmp_path / "wheels.json").write_text('{"wheels":' * 100_000)
    assert "is damaged" in assert_answers("index", wheel.parent, "--out", tmp_path).stderr


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"w/a.fatbin": EMPTY_FATBIN * 200_001}, "more than 200,000 fatbin headers"),
        ({"METADATA": HEAD + "Requires-Dist: a\n" * 10_001}, "over the limit of 10,000 fields"),
        ({"cuwheels.json": " " * 2**23}, "over the limit of 4 MiB"),
    ],
)
def test_what_would_take_long_is_refused(tmp_path, files, message):
    wheel = wheel_with(tmp_path / "dist", files)
    assert message in assert_answers("index", wheel.parent, "--out", tmp_path / "site").stderr


def test_control_characters_reach_no_page(tmp_path):
    record = RECORD | {"version": "1", "source": {"version": "1", "commit": "\x1b[2J\u202e"}}
    files = {"cuwheels.json": json.dumps(record), "METADATA": HEAD + "Requires-Python: >=3\x07\n"}
    wheel = wheel_with(tmp_path / "dist", files)
    assert in_process("index", wheel.parent, "--out", tmp_path / "site").code == 0
    pages = [path for path in (tmp_path / "site").rglob("*") if path.suffix in (".md", ".html")]
    assert len(pages) == 4
    assert not {"\x1b", "\x07", "\u202e"} & {c for page in pages for c in page.read_text()}
