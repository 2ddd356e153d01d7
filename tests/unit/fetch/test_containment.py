"""What a source archive, a patch or a wheel cannot do."""

import io
import tarfile
import zipfile

import pytest
from support.commands import in_process
from support.wheels import made_up_wheel

from cuwheels.errors import BadInput, BuildFailed, FetchFailed
from cuwheels.fetch.unpack import unpack_source
from cuwheels.model.sources import Patch


def archive_of(directory, *members):
    """Each member is a name, or a name with a link's type and target."""
    with tarfile.open(directory / "a.tar", "w") as tar:
        for member in members:
            name, kind, target = (member, tarfile.REGTYPE, "") if type(member) is str else member
            info = tarfile.TarInfo(name.format(directory))
            info.type = kind
            info.linkname = target.format(directory)
            info.size = 0 if target else 3
            tar.addfile(info, io.BytesIO(b"new"))
    return directory / "a.tar"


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
def test_an_archive_stays_in_its_directory(tmp_path, members):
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


@pytest.mark.parametrize(("limit", "value"), [("MAX_ARCHIVE_ENTRIES", 2), ("MAX_UNPACKED_SIZE", 8)])
def test_too_large_an_archive_is_refused_unopened(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(f"cuwheels.util.{limit}", value)
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    monkeypatch.setattr(zipfile.ZipFile, "read", None)
    with pytest.raises(BadInput, match="holds more than"):
        unpack_source(archive_of(tmp_path, "a/1", "a/2", "a/3"), (), tmp_path / "work/tree")
    assert (
        "holds more than" in in_process("inspect", made_up_wheel(tmp_path, "a", "1", None)).stderr
    )
