import pytest
from support.trees import write_files

from cuwheels.errors import BadInput
from cuwheels.user.project.files import read_project

REQUIREMENTS = """\
# Training
--extra-index-url https://download.pytorch.org/whl/cu126
-r base.txt
-e .
Flash_Attn>=2.8 ; sys_platform == "linux"  # slow to build
torch==2.12.0 \\
    --hash=sha256:{}
""".format("0" * 64)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_requirements_are_read_as_pip_reads_them(tmp_path, encoding, newline):
    (tmp_path / "requirements.txt").write_text(REQUIREMENTS, encoding, newline=newline)
    write_files(tmp_path, {"base.txt": "-c limits.txt\nnumpy", "limits.txt": "numpy<3"})
    project = read_project(tmp_path)
    assert sorted(map(str, project.requirements)) == [
        'Flash_Attn>=2.8; sys_platform == "linux"',
        "numpy",
        "torch==2.12.0",
    ]
    assert list(map(str, project.constraints)) == ["numpy<3"]
    assert project.torch_index == "https://download.pytorch.org/whl/cu126"


def test_a_pyproject_gives_its_extras_groups_and_torchs_index(tmp_path):
    pyproject = """
    [project]
    name = "app"
    dependencies = ["torch", "mine"]
    optional-dependencies.fast = ["flash-attn", "app[other]"]
    [dependency-groups]
    dev = ["pytest", { include-group = "lint" }]
    [tool.uv.sources]
    torch = { index = "cuda" }
    mine = { path = "../mine" }
    [[tool.uv.index]]
    name = "cuda"
    url = "https://download.pytorch.org/whl/cu130"
    explicit = true
    """
    write_files(tmp_path, {"pyproject.toml": pyproject, ".python-version": "3.13.2\n"})
    project = read_project(tmp_path)
    assert [each.name for each in project.requirements] == ["torch", "flash-attn", "pytest"]
    assert project.torch_index.endswith("/cu130")
    assert project.pinned_python == "3.13"


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("requirements.txt", "numpy\ntorch=2.12\n", "requirements.txt, line 2"),
        ("requirements.txt", "-r gone.txt\n", "gone.txt"),
        ("pyproject.toml", '[project]\ndependencies = ["torch 2"]', "pyproject.toml cannot be"),
        ("uv.lock", "version = 1", "it has no 'package'"),
        ("uv.lock", "<<<<<<< HEAD", "uv.lock"),
    ],
)
def test_a_broken_file_is_named(tmp_path, name, text, said):
    write_files(tmp_path, {name: text})
    with pytest.raises(BadInput, match=said):
        read_project(tmp_path)
