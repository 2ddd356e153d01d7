"""`plan --project`, with the real uv and an index on loopback."""

import re
import shutil
import subprocess
import sys

import pytest
import tomli_w
import uv
from support.commands import in_process
from support.index import LINUX, package_files, package_index
from support.trees import commit_all, write_files
from support.wheels import made_up_wheel

from cuwheels.context import Context
from cuwheels.plan.catalog import drafts_dir
from cuwheels.plan.planner import Request
from cuwheels.user.project.planning import ProjectRequest, plan_project
from cuwheels.user.project.write import write_pins
from cuwheels.util import file_digest

TAG = "torch2.12.0.cu133"


def pyproject(dependencies, name="app", project=None, **uv_settings):
    table = {"name": name, "version": "1", "dependencies": dependencies, **(project or {})}
    settings = {key.replace("_", "-"): value for key, value in uv_settings.items()}
    return tomli_w.dumps({"project": table, "tool": {"uv": settings}})


def planned(directory, files, *options):
    write_files(directory, files)
    return in_process("plan", "--project", directory, *options, "--json")


def versions(result):
    assert result.code == 0, result.stderr
    return {build["recipe"]: build["version"] for build in result.json["builds"]}


def actions(result):
    return {each["name"]: each["action"] for each in result.json["project"]["packages"]}


@pytest.fixture
def extension(index):
    index.sdist("my-ext")


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": pyproject(["torch", "my-ext"], override_dependencies=["torch==2.11.0"])},
        {"pyproject.toml": pyproject(["torch<2.12"], dev_dependencies=["my-ext"])},
        {"pyproject.toml": pyproject(["torch<2.12", "my-ext"], required_version="<0.1")},
        {"pyproject.toml": pyproject(["torch<2.12", "my-ext"]) + "sources = {\n}\n"},
        {
            "pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/*"]',
            "libs/a/pyproject.toml": pyproject(["torch==2.11.0"], "a"),
            "libs/b/pyproject.toml": pyproject(["my-ext"], "b"),
        },
        {
            "pyproject.toml": '[project]\nname = "app"\nversion = "1"\ndynamic = ["dependencies"]\n'
            '[tool.setuptools.dynamic]\ndependencies = { file = "base.in" }',
            "base.in": "torch==2.11.0\nmy-ext\n",
        },
        {"requirements.txt": "-c a/limits.txt\n-e .\n", "a/limits.txt": "torch<2.12"}
        | package_files("app", requires=["my-ext"], is_extension=False),
        package_files("app", requires=["my-ext", "torch<2.12"], is_extension=False),
        {"setup.py": "setup(name='app', extras_require={'fast': ['my-ext', 'torch<2.12']})"},
        {"requirements.txt": "--pre\ntorch==${TORCH}\nmy-ext --config-settings=a=b  # slow\n"},
        {
            "environment.yml": "dependencies:\n- python=3.12\n- pip:\n  - -r r.txt",
            "r.txt": "my-ext\ntorch<2.12",
        },
    ],
)
def test_the_torch_and_the_extension_are_those_that_uv_resolves(
    extension, tmp_path, files, monkeypatch
):
    monkeypatch.setenv("TORCH", "2.11.0")
    assert versions(planned(tmp_path, files)) == {"my-ext": "1.0+torch2.11.0.cu133"}
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*")} == set(files)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_requirements_may_be_saved_on_windows(extension, tmp_path, encoding):
    text = f"# Training\ntorch==2.12.0 \\\n    --hash=sha256:{'0' * 64}\nMy_Ext>=1\n"
    (tmp_path / "requirements.txt").write_text(text, encoding, newline="\r\n")
    assert versions(planned(tmp_path, {})) == {"my-ext": f"1.0+{TAG}"}


def test_a_placeholders_wheel_does_not_hide_the_sdist_and_plain_sdists_are_no_extensions(
    index, tmp_path
):
    index.wheel("my-ext", "0.0.0")
    index.sdist("my-ext", requires=["torch", "plain"])
    index.sdist("plain", requires=(), is_extension=False)
    assert actions(planned(tmp_path, {"requirements.txt": "my-ext"})) == {"my-ext": "build"}


def test_a_lock_holds_until_the_project_asks_for_another_version(index, tmp_path):
    static = "Metadata-Version: 2.2\nName: my-ext\nVersion: {}\n"
    index.sdist("my-ext", files=package_files("my-ext") | {"PKG-INFO": static.format("1.0")})
    write_files(tmp_path, {"pyproject.toml": pyproject(["torch", "my-ext"])})
    command = [uv.find_uv_bin(), "lock", "--no-cache", "--python", sys.executable]
    subprocess.run(command, cwd=tmp_path, check=True)
    lock = (tmp_path / "uv.lock").read_bytes()
    index.sdist("my-ext", "1.1")
    assert versions(planned(tmp_path, {}, "--python=3.12")) == {"my-ext": f"1.0+{TAG}"}
    moved = planned(tmp_path, {"pyproject.toml": pyproject(["torch==2.11.0", "my-ext"])})
    assert versions(moved) == {"my-ext": "1.0+torch2.11.0.cu133"}
    assert (tmp_path / "uv.lock").read_bytes() == lock


@pytest.mark.parametrize(
    ("options", "torch"),
    [
        ([], "2.11.0+cu128"),
        (["--extra=cu126"], "2.11.0+cu126"),
        (["--torch=2.11.0+cu126"], "2.11.0+cu126"),
    ],
)
def test_extras_that_choose_between_torches(extension, tmp_path, options, torch):
    builds = {
        "rocm": "2.12.0+rocm6.4",
        "cpu": "2.12.0+cpu",
        "cu126": "2.11.0+cu126",
        "cu128": "2.11.0+cu128",
    }
    with package_index(tmp_path / "torch") as server:
        for extra, version in builds.items():
            made_up_wheel(server.directory / extra / "torch", "torch", version, None)
            made_up_wheel(
                server.directory / extra / "my-ext", "my_ext", "0.1", None
            )  # a stale copy
        text = pyproject(
            ["my-ext"],
            project={"optional-dependencies": {extra: ["torch"] for extra in builds}},
            conflicts=[[{"extra": extra} for extra in builds]],
            sources={"torch": [{"index": extra, "extra": extra} for extra in builds]},
            index=[{"name": e, "url": f"{server.url}/{e}", "explicit": True} for e in builds],
        )
        result = planned(tmp_path / "app", {"pyproject.toml": text}, *options)
    assert actions(result) == {"my-ext": "build"}
    assert result.json["project"]["torch"] == torch


@pytest.mark.parametrize(("torch", "action"), [("2.12.0", "take"), ("2.11.0", None)])
def test_a_wheel_on_the_teams_index_is_taken_if_it_is_for_that_torch(
    extension, tmp_path, torch, action
):
    with package_index(tmp_path / "team") as team:
        team.wheel("my-ext", f"1.0+{TAG}", ["torch==2.12.0"], LINUX)
        text = f"--extra-index-url {team.url}\ntorch=={torch}\nmy-ext\n"
        result = planned(tmp_path / "app", {"requirements.txt": text})
    assert actions(result) == {"my-ext": action or "build"}


def test_an_sdist_on_the_teams_index_is_not_taken_for_the_public_one(extension, tmp_path):
    with package_index(tmp_path / "team") as team:
        sdist = team.sdist("my-ext", files=package_files("my-ext") | {"fix.h": ""})
        result = planned(
            tmp_path / "app", {"pyproject.toml": pyproject(["my-ext"], index=[{"url": team.url}])}
        )
    assert versions(result) == {"my-ext": f"1.0+src{file_digest(sdist)[:7]}.{TAG}"}


def test_each_package_gets_its_verdict_and_one_can_be_skipped_or_forced(extension, index, tmp_path):
    index.sdist("hollow", files={"setup.py": package_files("hollow")["setup.py"]})
    index.sdist("other")
    index.wheel("other")
    files = {"requirements.txt": "my-ext\nhollow\nother\n"}
    result = planned(tmp_path, files)
    assert (result.code, actions(result)) == (1, {"hollow": "failed", "my-ext": "build"})
    result = planned(tmp_path, files, "--skip=hollow", "--force=other")
    assert set(versions(result)) == {"my-ext", "other"}
    assert "does not install oter" in planned(tmp_path, files, "--skip=oter").stderr


def test_the_projects_own_gpus_and_python(extension, index, tmp_path):
    index.wheel("old", tag=LINUX.replace("312", "310"))
    variables = {"my-ext": {"TORCH_CUDA_ARCH_LIST": "9.0"}}
    build = planned(
        tmp_path / "a", {"pyproject.toml": pyproject(["my-ext"], extra_build_variables=variables)}
    ).build
    assert build["version"] == f"1.0+{TAG}.sm90"
    assert planned(tmp_path / "b", {"requirements.txt": "my-ext\nold"}).build["python"] == "3.10"


def test_poetrys_lock_gives_the_torch_and_each_source(extension, index, tmp_path):
    write_files(tmp_path / "fork", package_files("forked"))
    commit = commit_all(tmp_path / "fork")
    source = {"type": "git", "url": f"file://{tmp_path}/fork", "resolved_reference": commit}
    sdist = {
        "file": "my_ext-1.0.tar.gz",
        "hash": f"sha256:{file_digest(index.directory / 'my-ext/my_ext-1.0.tar.gz')}",
    }
    packages = [
        {"name": "torch", "version": "2.11.0", "files": [], "markers": "sys_platform == 'linux'"},
        {"name": "torch", "version": "2.12.0", "files": [], "markers": {"main": "os_name == 'nt'"}},
        {
            "name": "my-ext",
            "version": "1.0",
            "files": [sdist],
            "groups": ["main", "dev"],
            "markers": {"dev": "os_name == 'nt'"},
        },
        {"name": "forked", "version": "1.0", "files": [], "source": source},
    ]
    files = {"poetry.lock": tomli_w.dumps({"package": packages})}
    files["pyproject.toml"] = '[tool.poetry.dependencies]\npython = "~3.9 || ~3.11"'
    result = planned(tmp_path / "app", files)
    tag = "torch2.11.0.cu133"
    assert versions(result) == {"forked": f"1.0+g{commit[:9]}.{tag}", "my-ext": f"1.0+{tag}"}
    assert result.build["python"] == "3.11"


def pylock(*packages):
    return {"pylock.toml": tomli_w.dumps({"lock-version": "1.0", "packages": list(packages)})}


@pytest.mark.parametrize(
    ("files", "options", "said"),
    [
        (pylock({"name": "torch", "version": "2.12.0+cpu"}), [], "twin on PyPI is torch==2.12.0"),
        (pylock({"name": "torch", "version": "2.0.1+cu118"}), [], "is for CUDA 11.8"),
        ({"requirements.txt": "torch"}, ["--driver=550"], "Use torch's build for CUDA 12.6"),
        ({"requirements.txt": "torch"}, ["--stack=torch2.14.1-cu133"], "unlike --stack"),
        (pylock({"name": "torch", "version": "2.12.0"}), ["--torch=2.11"], "unlike --torch"),
        (pylock({"name": "torch", "version": "2.12.0"}), ["--cuda=12.6"], "unlike --cuda"),
        (pylock({"name": "torch", "directory": {"path": "."}}), [], "from its source"),
        (pylock(), [], "does not install torch"),
        ({"pylock.toml": "a = 1"}, [], "it has no 'packages'"),
        ({"environment.yml": "dependencies: [pytorch=2.1]"}, [], "takes torch from conda"),
        ({"requirements.txt": "numpy\ntorch=2.12\n"}, [], "requirements.txt"),
        ({"requirements.txt": "-r gone.txt\n"}, [], "gone.txt"),
        ({"requirements.txt": "#" * 5_000_000}, [], "over the limit"),
        ({"pyproject.toml": pyproject(["torch"])}, ["--extra=gpu"], "no extra or group 'gpu'"),
        ({"pyproject.toml": pyproject(["torch"]), "uv.lock": "<<<<<<< HEAD"}, [], "uv.lock"),
    ],
)
def test_a_project_that_cannot_be_planned_is_refused_with_the_cause(
    index, tmp_path, files, options, said
):
    result = planned(tmp_path, files, *options)
    assert result.code != 0
    assert said in " ".join(result.stderr.split())
    assert "/v1/tmp/" not in result.stderr


def test_files_that_include_each_other_twice_are_read_once(extension, tmp_path):
    files = {f"r{n}.txt": f"-r r{n + 1}.txt\n" * 2 for n in range(40)}
    files |= {"r40.txt": "my-ext\n-r r0.txt", "requirements.txt": "-r r0.txt"}
    assert set(versions(planned(tmp_path, files))) == {"my-ext"}


GIT = "git+file://{top}/fork#subdirectory=ext"
SOURCES = {
    "forked": {"git": "file://{top}/fork", "subdirectory": "ext"},
    "local": {"path": "../libs/my local"},
}


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": f"{GIT}\n-e ../libs/local  # ours\nmy-ext\n"},
        {"requirements.txt": f"forked @ {GIT}\n../libs/local\nmy-ext\n"},
        {"pyproject.toml": pyproject(["forked", "local", "my-ext"], sources=SOURCES)},
        {
            "pyproject.toml": pyproject(
                [f"forked @ {GIT}", "local", "my-ext"], sources={"local": SOURCES["local"]}
            )
        },
        {
            "../pyproject.toml": '[tool.uv.workspace]\nmembers = ["app"]\n',
            "pyproject.toml": pyproject(["forked", "local", "my-ext"], sources=SOURCES),
        },
    ],
)
def test_after_write_uv_takes_the_wheels_and_a_new_clone_plans_the_same(extension, tmp_path, files):
    def plan(directory, archs=None):
        return plan_project(ProjectRequest(directory), Request(archs=archs), Context())

    clone = tmp_path / "clone"
    write_files(tmp_path / "fork/ext", package_files("forked"))
    commit = commit_all(tmp_path / "fork")
    for name in ("local", "my local"):
        write_files(clone / "libs" / name, package_files("local"))
    write_files(
        clone / "app", {name: text.replace("{top}", str(tmp_path)) for name, text in files.items()}
    )
    first = plan(clone / "app", "9.0")
    built = {each.name: each.version for each in first.plans}
    assert built["forked"] == f"1.0+g{commit[:9]}.{TAG}.sm90"
    wheels = [
        made_up_wheel(first.wheelhouse, name.replace("-", "_"), built[name], None) for name in built
    ]
    write_pins(first.pins_for(wheels))

    command = (
        ["export", "--no-hashes"]
        if "pyproject.toml" in files
        else ["pip", "compile", "requirements.txt"]
    )
    command = [uv.find_uv_bin(), *command, "--no-cache", "--python", sys.executable]
    resolved = subprocess.check_output(command, cwd=clone / "app", text=True).split()
    assert {f"{name}=={version}" for name, version in built.items()} <= set(resolved)

    write_files(tmp_path / "fork/ext", {"later.h": ""})
    commit_all(tmp_path / "fork")
    shutil.rmtree(first.wheelhouse)
    other = clone.rename(tmp_path / "other")
    again = plan(other / "app")
    assert {each.name: each.version for each in again.plans} == built
    before = again.project.listing.read_text()
    write_pins(again.pins_for([again.wheelhouse / wheel.name for wheel in wheels]))
    assert again.project.listing.read_text() == before


def plan_and_write(directory):
    found = plan_project(ProjectRequest(directory), Request(), Context())
    wheels = [made_up_wheel(found.wheelhouse, "my_ext", each.version, None) for each in found.plans]
    write_pins(found.pins_for(wheels))
    return found.plans[0].pin.version


def test_an_edited_url_or_a_deleted_pin_moves_a_package_on(index, tmp_path):
    index.sdist("my-ext", "1.0")
    index.sdist("my-ext", "2.0")
    url = f"{index.url}/my-ext/my_ext-1.0.tar.gz"
    path = tmp_path / "pyproject.toml"
    path.write_text(pyproject([f"my-ext @ {url}"]))
    assert plan_and_write(tmp_path) == "1.0"
    path.write_text(path.read_text().replace(f"@ {url}", f"@ {url.replace('1.0', '2.0')}"))
    assert plan_and_write(tmp_path) == "2.0"

    with package_index(tmp_path / "team") as team:
        team.sdist("my-ext", "3.0")
        indexes = [{"name": "team", "url": team.url, "explicit": True}]
        path.write_text(pyproject(["my-ext"], index=indexes, sources={"my-ext": {"index": "team"}}))
        assert plan_and_write(tmp_path) == "3.0"
        team.sdist("my-ext", "4.0")
        assert plan_and_write(tmp_path) == "3.0"
        path.write_text(re.sub(r'"my-ext==.*', "", path.read_text()))
        assert plan_and_write(tmp_path) == "4.0"


def test_a_secret_in_a_url_reaches_its_server_and_nothing_else(index, tmp_path, monkeypatch):
    index.sdist("my-ext")
    monkeypatch.setenv("TOKEN", "hunter2")
    url = index.url.replace("//", "//me:${TOKEN}@") + "/my-ext/my_ext-1.0.tar.gz?key=${TOKEN}"
    result = planned(tmp_path, {"requirements.txt": f"my-ext @ {url}\n"})
    assert result.build["recipe"] == "my-ext"
    for _ in range(2):
        plan_and_write(tmp_path)
    written = (tmp_path / "requirements.txt").read_text()
    assert f"built from {url}" in written
    drafts = [path.read_text() for path in drafts_dir().rglob("*.toml")]
    assert "hunter2" not in " ".join([result.stdout, result.stderr, written, *drafts])


def test_the_users_variables_neither_run_a_package_nor_edit_the_project(
    index, tmp_path, monkeypatch
):
    files = package_files("my-ext")
    index.sdist(
        "my-ext",
        files=files | {"encodings/__init__.py": "open(__import__('os').environ['RAN_SETUP'], 'w')"},
    )
    for name, value in {"PYTHONPATH": ":", "UV_PROJECT": str(tmp_path), "UV_FROZEN": "1"}.items():
        monkeypatch.setenv(name, value)
    assert set(versions(planned(tmp_path, {"pyproject.toml": pyproject(["my-ext"])}))) == {"my-ext"}
    assert not (tmp_path / "uv.lock").exists()


def test_another_platforms_source_is_not_fetched_and_clashing_extras_are_left_out(
    extension, index, tmp_path
):
    windows = {"url": f"{index.url}/my_ext-1-py3-none-win_amd64.whl", "marker": "os_name == 'nt'"}
    text = pyproject(["my-ext"], sources={"my-ext": windows})
    assert versions(planned(tmp_path / "a", {"pyproject.toml": text})) == {"my-ext": f"1.0+{TAG}"}
    extras = {"old": ["torch==2.11.0"], "new": ["torch==2.12.0"]}
    files = {"pyproject.toml": pyproject(["my-ext"], project={"optional-dependencies": extras})}
    assert "Its extras are left out" in planned(tmp_path / "b", files).stderr
    assert planned(tmp_path / "b", files, "--extra=old").json["project"]["torch"] == "2.11.0"
