"""`cuwheels plan .`, in an author's own repository."""

import pytest
from packaging.version import Version
from support.commands import in_process
from support.scripted import own_kernels
from support.trees import commit_all, git, write_files

TAG = "torch2.12.0.cu133"


def planned(tree, *options):
    result = in_process("plan", tree, *options, "--json")
    assert result.code == 0, result.stderr
    return result.json["builds"]


def version(tree):
    return Version(planned(tree)[0]["version"])


def test_only_a_clean_release_has_the_plain_version_and_the_others_sort_by_history(tmp_path):
    tree = own_kernels(tmp_path / "ext")

    def edited():
        write_files(tree, {"notes.txt": str(len(versions))})
        return version(tree)

    versions = []
    for _ in range(10):  # past nine commits, since text would sort 10 before 9
        write_files(tree, {"notes.txt": str(_)})
        commit_all(tree)
        versions += [version(tree)] if _ >= 8 else []
    versions.append(edited())
    commit_all(tree)
    git(tree, "tag", "v1.0")
    versions.append(release := version(tree))
    versions.append(edited())
    commit_all(tree)
    versions.append(version(tree))
    assert release == Version(f"1.0+{TAG}")
    assert versions == sorted(set(versions))


def test_new_locks_and_wheels_do_not_change_the_version(tmp_path):
    commit_all(tree := own_kernels(tmp_path / "ext"))
    git(tree, "tag", "v1.0")
    write_files(tree, {"cuwheels.lock/a.toml": "", "dist/a.whl": ""})
    assert version(tree) == Version(f"1.0+{TAG}")


def test_a_shallow_clone_is_warned_of(tmp_path):
    commit_all(tree := own_kernels(tmp_path / "ext"))
    git(tree, "commit", "--allow-empty", "--message", "Go on")
    git(tmp_path, "clone", "--depth=1", tree.as_uri(), "clone")
    assert "--unshallow" in planned(tmp_path / "clone")[0]["notes"][0]


def test_the_table_gives_the_matrix_unless_an_option_does(tmp_path):
    table = 'stacks = ["torch2.12.0-cu133", "torch2.14.1-cu133"]\npythons = ["3.12", "3.13"]\n'
    tree = own_kernels(tmp_path / "ext", f'{table}gpus = ["A100", "RTX 5090"]')
    builds = planned(tree)
    assert len({(each["stack"], each["python"]) for each in builds}) == 4
    assert builds[0]["targets"] == ["sm_80", "sm_120"]
    (one,) = planned(tree, "--stack=torch2.14.1-cu133", "--python=3.13", "--archs=H100")
    assert one["version"].endswith(".torch2.14.1.cu133.sm90")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('gpu = "8.0"', "gpus"),
        ('pin = [{ version = "1" }]', "with no pin"),
        ('pythons = ["2.7"]', "pythons"),
        ('stacks = ["torch2.12-cu133"]', "Did you mean"),
    ],
)
def test_a_mistake_in_the_table_is_named(tmp_path, settings, said):
    result = in_process("plan", own_kernels(tmp_path / "ext", settings))
    assert result.code == 2
    assert said in result.stderr
