"""`cuwheels plan .`, in an author's own repository."""

import subprocess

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


@pytest.mark.parametrize(
    "hiding",
    [
        "git update-index --assume-unchanged scale.cu; echo >> scale.cu",
        "git update-index --skip-worktree scale.cu; rm scale.cu",
        "git config core.fileMode false; chmod +x build.sh",
        "echo '*.cu text' > .git/info/attributes; sed -i 's/$/\\r/' scale.cu",
        "echo '*.cu filter=a' > .git/info/attributes; git config filter.a.clean 'sed /new/d';"
        "git config filter.a.smudge 'cat; echo new'; echo new >> scale.cu",
    ],
)
def test_a_change_that_git_diff_does_not_show_still_counts(tmp_path, hiding):
    commit_all(tree := own_kernels(tmp_path / "ext"))
    git(tree, "tag", "v1.0")
    subprocess.run(["sh", "-ec", hiding], cwd=tree, check=True)
    assert git(tree, "diff", "HEAD") == ""
    assert ".wip" in str(version(tree))


def test_what_every_checkout_converts_is_no_change(tmp_path):
    tree = own_kernels(tmp_path / "ext")
    write_files(tree, {".gitattributes": "*.bat eol=crlf\n", "a.bat": "echo\n"})
    (tree / "link").symlink_to("a.bat")
    commit_all(tree)
    git(tree, "tag", "v1.0")
    git(tmp_path, "clone", tree, "clone")
    assert b"\r" in (tmp_path / "clone/a.bat").read_bytes()
    assert version(tmp_path / "clone") == Version(f"1.0+{TAG}")


@pytest.mark.parametrize(
    ("tag", "is_release"),
    [
        ("1.0", True),
        ("release-1.0", True),
        ("Tiny_Ext-v1.0", True),
        ("packages/tiny-ext/v1.0", True),
        ("tiny-ext-docs-1.0", False),
        ("packages/other/v1.0", False),
    ],
)
def test_another_packages_tag_is_no_release(tmp_path, tag, is_release):
    commit_all(tree := own_kernels(tmp_path / "ext"))
    git(tree, "tag", tag)
    assert (version(tree) == Version(f"1.0+{TAG}")) == is_release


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
