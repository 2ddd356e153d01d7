"""`plan --project` on locks. Resolving and real wheels are in the integration tests."""

import pytest
import tomli_w
from support.commands import in_process
from support.trees import write_files

REGISTRY = {"registry": "https://example.invalid/simple"}
WHEELS = [{"url": "https://example.invalid/a.whl"}]


def uv_lock(*packages):
    tables = [{"source": REGISTRY} | package for package in packages]
    return {"uv.lock": tomli_w.dumps({"requires-python": ">=3.13", "package": tables})}


def torch(version, **fields):
    return {"name": "torch", "version": version, "wheels": WHEELS} | fields


def planned(directory, files, *options):
    write_files(directory, files)
    return in_process("plan", "--project", directory, *options, "--json")


CONV = {"name": "causal-conv1d", "version": "1.6.2.post1"}


@pytest.mark.parametrize(
    "files",
    [
        uv_lock(torch("2.14.1"), CONV),
        {
            "pylock.toml": tomli_w.dumps({"packages": [torch("2.14.1"), CONV]}),
            ".python-version": "cpython@3.13",
        },
        uv_lock(
            torch("2.16.0", **{"resolution-markers": ["sys_platform == 'darwin'"]}),
            torch("2.14.1", **{"resolution-markers": ["sys_platform == 'linux'"]}),
            torch("2.16.0+cpu"),
            CONV,
        ),
    ],
)
def test_the_lock_gives_the_torch_the_python_and_the_version(tmp_path, files):
    build = planned(tmp_path, files).build
    assert build["version"] == "1.6.2.post1+torch2.14.1.cu133"
    assert build["python"] == "3.13"


def test_a_wheel_that_the_project_keeps_is_built_again_for_the_same_targets(tmp_path):
    kept = "1.6.2.post1+torch2.12.0.cu133.sm90.sm120"
    files = uv_lock(torch("2.12.0"), CONV | {"version": kept, "wheels": WHEELS})
    assert planned(tmp_path, files).build["version"] == kept


def test_a_package_from_git_is_left_alone(tmp_path):
    result = planned(tmp_path, uv_lock(torch("2.12.0"), CONV | {"source": {"git": "https://a"}}))
    assert result.json["builds"] == []
    assert result.json["project"]["packages"][0]["action"] == "leave"


@pytest.mark.parametrize(
    ("package", "options", "said"),
    [
        (torch("2.12.0+cpu"), [], "Its twin on PyPI is torch==2.12.0"),
        (torch("2.12.0"), ["--driver=550"], "Use torch's build for CUDA 12.6"),
        (torch("2.12.0"), ["--stack=torch2.14.1-cu133"], "unlike --stack"),
        (CONV, [], "does not install torch"),
    ],
)
def test_a_torch_that_cannot_serve_is_refused(tmp_path, package, options, said):
    result = planned(tmp_path, uv_lock(package), *options)
    assert result.code == 2
    assert said in result.stderr
