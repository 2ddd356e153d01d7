import tomllib

import pytest
import tomli_w
from packaging.requirements import Requirement
from support.trees import write_files
from support.wheels import made_up_wheel

from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.model.platforms import PRIMARY_PLATFORM
from cuwheels.user.project.files import find_project
from cuwheels.user.project.pins import WheelPins
from cuwheels.user.project.write import write_pins
from cuwheels.util import file_digest

VERSION = "1.0+torch2.12.0.cu133"
PYPROJECT = """\
[project]
name = "app"  # ours
version = "1"
dependencies = ["torch", "my_ext"]

[[tool.uv.index]]  # the company's
url = "https://example.invalid/simple"
"""


def write(directory, version=VERSION):
    wheel = made_up_wheel(directory / "wheelhouse" / version[-5:], "my_ext", version, None)
    write_pins(WheelPins(find_project(directory, Context()), [wheel], ["3.12"], PRIMARY_PLATFORM))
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
        "more.txt": f"my-ext[a]=={VERSION}  # why\nnumpy\n",
    }
    for name, text in texts.items():
        assert (tmp_path / name).read_bytes().decode() == text.replace("\n", newline)


def test_requirements_with_hashes_get_the_wheels(tmp_path):
    old = f"my-ext==1.0 \\\n    --hash=sha256:{'0' * 64}\n    # via app\n"
    write_files(tmp_path, {"requirements.txt": old})
    digest = file_digest(write(tmp_path))
    text = (tmp_path / "requirements.txt").read_text()
    assert text.startswith(f"my-ext=={VERSION} --hash=sha256:{digest}\n    # via app\n")


def test_lines_for_other_platforms_and_a_users_own_comment_stay(tmp_path):
    kept = ['my-ext==0.9 ; platform_machine == "arm64"', 'my-ext==0.8 ; python_version < "3.11"']
    kept.append("numpy  # cuwheels")
    write_files(tmp_path, {"requirements.txt": "\n".join(kept)})
    write(tmp_path)
    write(tmp_path)
    *old, pin, _ = (tmp_path / "requirements.txt").read_text().splitlines()
    assert old == kept
    assert Requirement(pin).specifier == f"=={VERSION}"
    assert not Requirement(pin).marker.evaluate({"platform_machine": "arm64"})


def test_another_platforms_source_stays_and_our_pin_keeps_off_it(tmp_path):
    windows = {"path": "a.whl", "marker": "os_name == 'nt'"}
    sources = {"my_ext": [{"index": "team", "marker": "os_name != 'nt'"}, windows]}
    text = tomli_w.dumps({"tool": {"uv": {"sources": sources}}})
    write_files(tmp_path, {"pyproject.toml": PYPROJECT + text})
    write(tmp_path)
    settings = tomllib.loads((tmp_path / "pyproject.toml").read_text())["tool"]["uv"]
    assert settings["sources"]["my_ext"] == [
        {"index": "cuwheels", "marker": "os_name != 'nt'"},
        windows,
    ]
    (pin,) = map(Requirement, settings["constraint-dependencies"])
    assert not pin.marker.evaluate({"sys_platform": "win32"})


def test_our_index_comes_first_where_other_tables_stand_between_the_indexes(tmp_path):
    later = '[dependency-groups]\ndev = []\n[[tool.uv.index]]\nurl = "https://b.invalid"\n'
    write_files(tmp_path, {"pyproject.toml": PYPROJECT + later})
    write(tmp_path)
    settings = tomllib.loads((tmp_path / "pyproject.toml").read_text())["tool"]["uv"]
    assert [index.get("name") for index in settings["index"]] == ["cuwheels", None, None]


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ("[tool]\nuv.package = false\nruff.line-length = 1\n", "cannot be edited safely"),
        ("[tool]\nuv = { package = false }\n", "cannot be edited safely"),
        (
            '[tool.uv.sources]\nmy-ext = [{path = "a", extra = "a"}, {path = "b", extra = "b"}]',
            "from several places",
        ),
    ],
)
def test_what_cannot_be_pinned_is_left_as_it_is(tmp_path, tables, said):
    text = PYPROJECT.partition("[[")[0] + tables
    write_files(tmp_path, {"pyproject.toml": text})
    with pytest.raises(BadInput, match=said):
        write(tmp_path)
    assert (tmp_path / "pyproject.toml").read_text() == text
