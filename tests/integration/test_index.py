"""An index of ours beside PyPI, read by real installers."""

import subprocess
import sys

import pytest
import uv
from support.commands import in_process
from support.http import Negotiating, serving
from support.wheels import RECORD, made_up_wheel

STACK = RECORD["stack"]
TAG = "+torch2.12.0.cu133"


each_installer = pytest.mark.parametrize(
    "installer", [[sys.executable, "-m", "pip"], [uv.find_uv_bin(), "pip"]], ids=["pip", "uv"]
)


@each_installer
def test_the_constraints_win_over_a_newer_release_on_pypi(tmp_path, monkeypatch, installer):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "cache"))
    made_up_wheel(tmp_path / "dist" / STACK, "iniconfig", f"0.1{TAG}", RECORD)
    with serving(tmp_path / "site", Negotiating) as url:
        in_process("index", tmp_path / "dist", "--out", tmp_path / "site", "--url", url)
        options = [
            f"--extra-index-url={url}/{STACK}/simple/",
            f"--constraint={url}/{STACK}/constraints.txt",
        ]
        subprocess.run(
            [*installer, "install", "iniconfig", *options, f"--target={tmp_path}"], check=True
        )
    assert (tmp_path / f"iniconfig-0.1{TAG}.dist-info").is_dir()


@each_installer
def test_the_last_wheels_yank_stops_an_installer_with_its_reason(tmp_path, monkeypatch, installer):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "cache"))
    wheel = made_up_wheel(tmp_path / "dist" / STACK, "iniconfig", f"0.1{TAG}", RECORD)
    with serving(tmp_path / "site", Negotiating) as url:
        yank = "--yank", wheel.name, "--reason", "Wrong sums."
        in_process("index", tmp_path / "dist", "--out", tmp_path / "site", "--url", url, *yank)
        command = [*installer, "install", "iniconfig", f"--target={tmp_path}"]
        command.append(f"--extra-index-url={url}/{STACK}/simple/")
        command.append(f"--constraint={url}/{STACK}/constraints.txt")
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "yanked.wrong.sums" in result.stdout + result.stderr


def test_uvs_exclude_newer_reads_the_upload_time_from_html(tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "cache"))
    made_up_wheel(tmp_path / "dist" / STACK, "a", f"1{TAG}", RECORD)
    with serving(tmp_path / "site") as url:
        in_process("index", tmp_path / "dist", "--out", tmp_path / "site", "--url", url)
        command = [uv.find_uv_bin(), "pip", "install", "a", f"--index-url={url}/{STACK}/simple/"]
        for day, code in [("2020-01-01", 1), ("2999-01-01", 0)]:
            options = f"--exclude-newer={day}", f"--target={tmp_path / day}"
            assert subprocess.run([*command, *options]).returncode == code


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_one_index_gives_each_platform_its_own_wheel(tmp_path, monkeypatch, installer, machine):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "cache"))
    for each, version in [("x86_64", "1"), ("aarch64", "1"), ("x86_64", "2")]:
        tag = f"cp312-cp312-manylinux_2_28_{each}"
        dist = tmp_path / "dist" / STACK
        made_up_wheel(dist, "a", f"{version}{TAG}", RECORD, tag, platform=f"linux-{each}")
    command = {
        "pip": [sys.executable, "-m", "pip", "install", f"--platform=manylinux_2_28_{machine}"],
        "uv": [uv.find_uv_bin(), "pip", "install", f"--python-platform={machine}-manylinux_2_28"],
    }[installer]
    with serving(tmp_path / "site", Negotiating) as url:
        in_process("index", tmp_path / "dist", "--out", tmp_path / "site", "--url", url)
        command += ["a", "--python-version=3.12", "--only-binary=:all:", f"--target={tmp_path}"]
        command.append(f"--index-url={url}/{STACK}/simple/")
        if installer == "uv":  # pip reads markers for the machine that it runs on
            command.append(f"--constraint={url}/{STACK}/constraints.txt")
        subprocess.run(command, check=True)
    version = "2" if machine == "x86_64" else "1"
    assert f"2_28_{machine}" in (tmp_path / f"a-{version}{TAG}.dist-info/WHEEL").read_text()
