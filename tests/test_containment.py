"""What a source, a patch, a wheel or a recipe's values cannot do."""

import io
import os
import shutil
import tarfile
import zipfile

import pytest
import zstandard
from support import in_process, made_up_wheel, serving, write_recipe

from cuwheels import limits
from cuwheels.compile.step_cache import pack_entry, unpack_entry
from cuwheels.errors import BadInput, BuildFailed, FetchFailed
from cuwheels.inputs.source import unpack_source
from cuwheels.spec.catalog import Patch


def archive_of(folder, *members):
    """Each member is a name, or a name with a link's type and target."""
    with tarfile.open(folder / "a.tar", "w") as tar:
        for member in members:
            name, kind, target = (member, tarfile.REGTYPE, "") if type(member) is str else member
            info = tarfile.TarInfo(name.format(folder))
            info.type, info.linkname, info.size = kind, target.format(folder), 0 if target else 3
            tar.addfile(info, io.BytesIO(b"new"))
    return folder / "a.tar"


@pytest.mark.parametrize(
    "members",
    [
        ["a/../../../mine"],
        ["{}/mine", "b/x"],
        [("a/up", tarfile.SYMTYPE, "../../.."), "a/up/mine"],
        [("a/link", tarfile.SYMTYPE, "{}/mine"), "a/link"],
        [("a/link", tarfile.LNKTYPE, "../../mine"), "a/link"],
        [("a", tarfile.SYMTYPE, ".")],
        [("a/pipe", tarfile.FIFOTYPE, "x")],
    ],
)
def test_an_archive_stays_in_its_folder(tmp_path, members):
    (tmp_path / "mine").write_text("mine")
    with pytest.raises(FetchFailed):
        unpack_source(archive_of(tmp_path, *members), (), tmp_path / "work/tree")
    assert (tmp_path / "mine").read_text() == "mine"
    assert not list((tmp_path / "work").iterdir())


def new_file(name, mode="100644", text="new"):
    head = f"diff --git a/{name} b/{name}\nnew file mode {mode}\n--- /dev/null\n+++ b/{name}\n"
    return Patch(
        "a.patch", f"{head}@@ -0,0 +1 @@\n+{text}\n\\ No newline at end of file\n".encode()
    )


@pytest.mark.parametrize(
    "patches", [[new_file("../../made")], [new_file("up", "120000", "../.."), new_file("up/made")]]
)
def test_a_patch_stays_in_its_tree(tmp_path, patches):
    with pytest.raises(BuildFailed, match="does not apply"):
        unpack_source(archive_of(tmp_path, "a/x"), patches, tmp_path / "work/tree")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("limit", "value"), [("ENTRIES", 2), ("UNPACKED_SIZE", 8)])
def test_too_large_an_archive_is_refused_unopened(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    monkeypatch.setattr(zipfile.ZipFile, "read", None)
    with pytest.raises(BadInput, match="holds more than"):
        unpack_source(archive_of(tmp_path, "a/1", "a/2", "a/3"), (), tmp_path / "work/tree")
    assert (
        "holds more than" in in_process("inspect", made_up_wheel(tmp_path, "a", "1", None)).stderr
    )


def test_too_large_a_cache_entry_is_a_miss(monkeypatch):
    entry = pack_entry("key", {"-o": b"code"})
    monkeypatch.setattr(limits, "CACHE_ENTRY", zstandard.frame_content_size(entry) - 1)
    assert unpack_entry("key", entry) is None


def test_a_build_sees_values_as_text_and_has_no_home_tokens_or_network(tiny, wheel, tmp_path):
    tree, value = shutil.copytree(tiny.pin["git"], tmp_path / "tree"), "$$(echo a) `b`; 'c"
    (tmp_path / "token").write_text("secret")
    with serving(tmp_path) as url:
        (tree / "setup.py").write_text(
            f"import glob, os, socket\n"
            f"assert os.environ['VALUE'] == {value[1:]!r}\n"
            f"assert not os.path.exists({str(tmp_path / 'token')!r})\n"
            f"assert not os.path.exists({os.path.expanduser('~')!r})\n"  # noqa: PTH111
            f"assert not any('secret' in open(f).read() for f in glob.glob('/proc/*/environ'))\n"
            f"assert socket.socket().connect_ex(('127.0.0.1', {url.rpartition(':')[2]}))\n"
            f"raise RuntimeError('Nothing was ' + 'in reach')\n"
        )
        recipe = write_recipe(tmp_path, tiny.pin, build={"env": {"VALUE": value}})
        result = tiny.build(tmp_path, "--source", tree, recipe=recipe, env={"HF_TOKEN": "secret"})
    assert "Nothing was in reach" in result.json["error"]["message"]
