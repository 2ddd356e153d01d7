import http.server
import shutil
from pathlib import Path

import pytest
from support.http import cutting_short, serving
from support.projects import tiny_index, tiny_repository
from support.trees import commit_all, git, write_files

from cuwheels.cache import Cache
from cuwheels.context import Context
from cuwheels.errors import BuildFailed, FetchFailed
from cuwheels.fetch.sources import fetch_source, named_ref
from cuwheels.fetch.unpack import unpack_source
from cuwheels.model.sources import ExtraSource, Patch, Pin

EXPORT_HEADER = "third_party/common/constants.h"
PATCH = f"""Why.

--- a/{EXPORT_HEADER}
+++ b/{EXPORT_HEADER}
@@ -1,3 +1,3 @@
 #pragma once
-#define FACTOR 2.0f
+#define FACTOR 3.0f
 #define OFFSET 1.0f
"""


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("cuwheels.fetch.http.RETRY_PAUSES", (0, 0))


@pytest.fixture
def checkout(tmp_path):
    def run(pin, *patches):
        archive = fetch_source(
            "tiny-ext", Pin.model_validate(pin), Context(Cache(tmp_path / "cache"))
        )
        unpack_source(archive, patches, tmp_path / "tree")
        return tmp_path / "tree"

    return run


def stored_sources(tmp_path):
    return list(Cache(tmp_path / "cache").directory("sources").iterdir())


def test_git_brings_submodules_and_leaves_its_own_files_behind(tmp_path, checkout):
    tree = checkout(tiny_repository(tmp_path))
    assert "FACTOR" in (tree / EXPORT_HEADER).read_text()
    assert not list(tree.rglob(".git"))


def test_a_commit_needs_no_tag_and_may_be_behind_the_branch(tmp_path, checkout):
    pin = tiny_repository(tmp_path)
    git(pin["git"], "rm", "setup.py")
    git(pin["git"], "commit", "-m", "Remove a file")
    assert (checkout(pin | {"tag": None}) / "setup.py").exists()


def test_a_tag_that_moved_is_an_error(tmp_path, checkout):
    pin = tiny_repository(tmp_path)
    git(pin["git"], "commit", "--allow-empty", "-m", "Move on")
    git(pin["git"], "tag", "--force", "v1.0")
    with pytest.raises(FetchFailed, match=f"but the recipe pins {pin['commit']}"):
        checkout(pin)
    assert not stored_sources(tmp_path)


def test_the_users_git_mirror_applies_but_not_their_line_endings(tmp_path, checkout, monkeypatch):
    pin = tiny_repository(tmp_path)
    config = tmp_path / "gitconfig"
    config.write_text(f'[url "{tmp_path}/"]\ninsteadOf = mirrored:/\n[core]\nautocrlf = true\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    assert b"\r" not in (checkout(pin | {"git": "mirrored:/tiny"}) / EXPORT_HEADER).read_bytes()


def test_a_patch_applies(tmp_path, checkout):
    tree = checkout(tiny_repository(tmp_path), Patch("three.patch", PATCH.encode()))
    assert "FACTOR 3.0f" in (tree / EXPORT_HEADER).read_text()


def test_a_patch_that_would_need_fuzz_fails_by_name(tmp_path, checkout):
    fuzzy = Patch("three.patch", PATCH.replace("OFFSET 1.0f", "OFFSET 9.0f").encode())
    with pytest.raises(BuildFailed, match=r"three\.patch does not apply"):
        checkout(tiny_repository(tmp_path), fuzzy)


def test_a_download_that_is_cut_short_is_retried(tmp_path, checkout, monkeypatch):
    pin = tiny_index(tmp_path / "index")
    with serving(tmp_path / "index", cutting_short(2)) as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        assert (checkout(pin) / EXPORT_HEADER).exists()


@pytest.mark.parametrize(
    ("cuts", "change", "message"),
    [
        (3, {}, "Could not download"),
        (0, {"sdist-sha256": "0" * 64}, "but 0{64} is pinned"),
        (0, {"version": "2.0"}, "no sdist of tiny-ext 2.0"),
    ],
)
def test_a_failed_download_stores_nothing(tmp_path, checkout, monkeypatch, cuts, change, message):
    pin = tiny_index(tmp_path / "index")
    with serving(tmp_path / "index", cutting_short(cuts)) as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        with pytest.raises(FetchFailed, match=message):
            checkout(pin | change)
    assert not stored_sources(tmp_path)


def test_no_filter_hash_or_template_of_this_machine_changes_an_export(
    tmp_path, checkout, monkeypatch
):
    repository = Path(tiny_repository(tmp_path)["git"])
    for directory in (repository / "third_party/common", repository):
        (directory / ".gitattributes").write_text("* filter=lfs\n")
        commit = commit_all(directory)
    git(repository / "third_party/common", "push", tmp_path / "common", "HEAD:refs/heads/new")
    (tmp_path / "gitconfig").write_text('[filter "lfs"]\nsmudge = echo changed\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    tree = checkout({"version": "1.0", "git": str(repository), "commit": commit})
    assert "FACTOR" in (tree / EXPORT_HEADER).read_text()
    assert "setup(" in (tree / "setup.py").read_text()


def test_a_server_that_wants_a_login_is_named_at_once(tmp_path, checkout):
    asked = []

    class Refusing(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(401)

    with serving(tmp_path, Refusing) as url, pytest.raises(FetchFailed) as failure:
        checkout({"version": "1.0", "git": f"{url}/private", "commit": "0" * 40})
    assert "wants a login" in failure.value.fix
    assert len(asked) == 1


def test_a_ref_is_put_together_from_several_groups(tmp_path):
    write_files(tmp_path, {"main/llvm.json": '{"hash": "0a1b2c3d", "build": 7}'})
    main = Path(shutil.make_archive(tmp_path / "main", "gztar", tmp_path, "main"))
    keys = {"name": "llvm", "url": "https://example.org/${ref}.tar.gz", "ref_file": "llvm.json"}
    keys["ref_pattern"] = r'"hash": "(\w{4})\w+", "build": (\d+)'
    assert named_ref(ExtraSource(**keys, ref_template=r"\1-x64-\2"), main) == "0a1b-x64-7"
    with pytest.raises(ValueError, match="exactly one group"):
        ExtraSource(**keys)
