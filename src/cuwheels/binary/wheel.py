"""Reading a wheel without installing it or running anything from it."""

import re
import shlex
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.message import Message
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from cuwheels.binary import elf, fatbin
from cuwheels.binary.elf import Binary
from cuwheels.errors import BadInput
from cuwheels.limits import METADATA_FILE, MIB, refuse_oversized

_GET_IT_AGAIN = "Download or build the wheel again."


class Wheel:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path = path
        self.archive = archive
        self.names = [member.filename for member in archive.infolist() if not member.is_dir()]
        refuse_oversized(path, len(self.names), sum(each.file_size for each in archive.infolist()))
        roots = {name.partition("/")[0] for name in self.names}
        folders = [root for root in roots if root.endswith(".dist-info")]
        if len(folders) != 1:
            raise BadInput(
                f"{path} is not a wheel: it has {len(folders)} .dist-info folders.", _GET_IT_AGAIN
            )
        self.dist_info = folders[0]

    def metadata_file(self, name: str) -> bytes | None:
        path = f"{self.dist_info}/{name}"
        if path not in self.names:
            return None
        if self.archive.getinfo(path).file_size > METADATA_FILE:
            limit = f"{METADATA_FILE // MIB} MiB"
            raise BadInput(f"{self.path}: {name} is over the limit of {limit}.", _GET_IT_AGAIN)
        return self.archive.read(path)

    def headers(self, name: str) -> Message:
        """The fields of METADATA or WHEEL; none if the file is missing."""
        return BytesHeaderParser().parsebytes(self.metadata_file(name) or b"")

    def binaries(self) -> list[Binary]:
        """Every ELF file, cubin and fatbin, known by its content and never by its name."""
        found: list[Binary] = []
        for name in sorted(self.names):
            with self.archive.open(name) as member:
                read = _READERS.get(member.read(4))
            if read:
                with self.unpacked(name) as file:
                    found += filter(None, [read(file, name)])
        return found

    @contextmanager
    def unpacked(self, name: str) -> Iterator[IO[bytes]]:
        """A seekable copy on disk: a library can be larger than the memory to spare."""
        with self.archive.open(name) as member, tempfile.TemporaryFile() as file:
            shutil.copyfileobj(member, file, 2**20)
            try:
                yield file
            except fatbin.Malformed as error:
                raise BadInput(f"{self.path}: {name}: {error}.", _GET_IT_AGAIN) from None


@contextmanager
def open_wheel(path: Path) -> Iterator[Wheel]:
    try:
        archive = zipfile.ZipFile(path)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}.", "Check the path.") from None
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        raise BadInput(f"{path} is cut short, or is not a wheel.", _GET_IT_AGAIN) from None
    with archive:
        try:
            yield Wheel(path, archive)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise BadInput(f"{path} is corrupt: {error}.", _GET_IT_AGAIN) from None


def require_own_name(path: Path) -> None:
    """Installers go by a wheel's name, and refuse one that a browser has changed."""
    own = re.sub(r" ?\(\d+\)(?=\.whl$|$)", "", unquote(path.name))
    if own != path.name:
        rename = shlex.join(["mv", str(path), str(path.with_name(own.replace("/", "_")))])
        raise BadInput(f"A browser has changed the name of {path.name}.", f"Restore it: {rename}")


def read_by_content(file: IO[bytes], path: str) -> Binary | None:
    """An ELF file, a cubin or a fatbin."""
    file.seek(0)
    read = _READERS.get(file.read(4))
    return read(file, path) if read else None


def _read_fatbin(file: IO[bytes], path: str) -> Binary:
    entries = list(fatbin.read_entries(file, 0, file.seek(0, 2)))
    return Binary(path, "EM_CUDA", *elf.device_code(entries))


_READERS: dict[bytes, Callable[[IO[bytes], str], Binary | None]] = {
    elf.MAGIC: elf.read_binary,
    fatbin.MAGIC.to_bytes(4, "little"): _read_fatbin,
}
