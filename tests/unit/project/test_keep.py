import tomllib

import pytest
from support.trees import write_files
from support.wheels import made_up_wheel

from cuwheels.files import file_digest
from cuwheels.project.files import read_project
from cuwheels.project.keep import Keeping

VERSION = "1.0+torch2.12.0.cu133"
PYPROJECT = """\
[project]
name = "app"  # ours
dependencies = ["torch", "my_ext"]

[[tool.uv.index]]  # the company's
url = "https://example.invalid/simple"
"""


def write(directory, version=VERSION):
    wheel = made_up_wheel(directory / "wheelhouse" / version[-5:], "my_ext", version, None)
    Keeping(read_project(directory), [wheel]).write()
    return wheel


def test_a_pyproject_keeps_its_comments_and_gets_our_index_first(tmp_path):
    write_files(tmp_path, {"pyproject.toml": PYPROJECT})
    write(tmp_path, "1.0+torch2.11.0.cu130")
    write(tmp_path)
    text = (tmp_path / "pyproject.toml").read_text()
    settings = tomllib.loads(text)["tool"]["uv"]
    assert settings["constraint-dependencies"] == [f"my-ext=={VERSION}"]
    assert [index["url"] for index in settings["index"]] == [
        "wheelhouse/cu133",
        "https://example.invalid/simple",
    ]
    assert [line for line in PYPROJECT.splitlines() if line not in text.splitlines()] == []


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_requirements_change_only_where_they_name_the_package(tmp_path, newline):
    texts = {
        "requirements.txt": "# Ours\n-r more.txt\n",
        "more.txt": "My_Ext[a]>=1  # why\nnumpy\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, newline=newline)
    write(tmp_path, "1.0+torch2.11.0.cu130")
    write(tmp_path)
    links = "--find-links wheelhouse/cu133  # cuwheels"
    texts = {
        "requirements.txt": f"# Ours\n-r more.txt\n{links}\n",
        "more.txt": f"My_Ext[a]=={VERSION}  # why\nnumpy\n",
    }
    for name, text in texts.items():
        assert (tmp_path / name).read_bytes().decode() == text.replace("\n", newline)


def test_requirements_with_hashes_get_the_wheels(tmp_path):
    old = f"my-ext==1.0 \\\n    --hash=sha256:{'0' * 64}\n    # via app\n"
    write_files(tmp_path, {"requirements.txt": old})
    digest = file_digest(write(tmp_path))
    text = (tmp_path / "requirements.txt").read_text()
    assert text.startswith(f"my-ext=={VERSION} --hash=sha256:{digest}\n    # via app\n")
