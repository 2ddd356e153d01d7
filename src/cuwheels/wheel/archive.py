"""Reading a wheel without installing it or running anything from it."""

import csv
import io
import lzma
import re
import shlex
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.message import Message
from email.parser import HeaderParser
from itertools import islice
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from pydantic import ValidationError

from cuwheels.errors import BadInput
from cuwheels.model.record import RECORD_FILE, Record
from cuwheels.util import (
    MAX_ARCHIVE_ENTRIES,
    MAX_METADATA_FILE,
    MAX_TEXT_FILE,
    MIB,
    one_line,
    refuse_oversized,
)
from cuwheels.wheel import elf, fatbin
from cuwheels.wheel.device_code import Malformed
from cuwheels.wheel.elf import Binary

_GET_IT_AGAIN = "Download or build the wheel again."
_CORRUPTION = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, csv.Error),
    *(EOFError, NotImplementedError, UnicodeDecodeError),
)
_ENCRYPTED = 0x1
_MOST_FIELDS = 10_000
_BINARY_NAME = re.compile(r".*\.(so(\.\d+)*|cubin|fatbin)")
_LINKER_SCRIPT = re.compile(rb"/\* G|INPU|GROU")


class Wheel:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path = path
        self.archive = archive
        self.names = [member.filename for member in archive.infolist() if not member.is_dir()]
        refuse_oversized(path, len(self.names), sum(each.file_size for each in archive.infolist()))
        for name in self.names:
            if one_line(name) != name:
                message = f"{path}: the name {name!a} holds a control character."
                raise BadInput(message, _GET_IT_AGAIN)
        if any(member.flag_bits & _ENCRYPTED for member in archive.infolist()):
            raise BadInput(f"{path} has a password, which no installer can give.", _GET_IT_AGAIN)
        roots = {name.partition("/")[0] for name in self.names}
        directories = [root for root in roots if root.endswith(".dist-info")]
        if len(directories) != 1:
            raise BadInput(
                f"{path} is not a wheel: it has {len(directories)} .dist-info directories.",
                _GET_IT_AGAIN,
            )
        self.dist_info = directories[0]

    def metadata_file(self, name: str, limit: int = MAX_METADATA_FILE) -> bytes | None:
        path = f"{self.dist_info}/{name}"
        if path not in self.names:
            return None
        if self.archive.getinfo(path).file_size > limit:
            raise self._over_limit(name, f"{limit // MIB} MiB")
        return self.archive.read(path)

    def headers(self, name: str) -> Message:
        """The fields of METADATA or WHEEL, without the description; none if it is missing."""
        content = self.metadata_file(name) or b""
        fields = re.split(rb"\r?\n\r?\n", content[: MAX_TEXT_FILE + 1], maxsplit=1)[0]
        if len(fields) > MAX_TEXT_FILE or len(re.findall(rb"[\r\n]\S", fields)) > _MOST_FIELDS:
            raise self._over_limit(
                name, f"{_MOST_FIELDS:,} fields or {MAX_TEXT_FILE // MIB} MiB of them"
            )
        return HeaderParser().parsestr(fields.decode(errors="replace"))

    def listed_files(self) -> dict[str, list[str]]:
        """Each file's hash and size, as RECORD gives them."""
        text = (self.metadata_file("RECORD") or b"").decode(errors="replace")
        rows = list(islice(csv.reader(io.StringIO(text, newline="")), 2 * MAX_ARCHIVE_ENTRIES + 1))
        if len(rows) > 2 * MAX_ARCHIVE_ENTRIES:
            raise self._over_limit("RECORD", f"{2 * MAX_ARCHIVE_ENTRIES:,} lines")
        return {row[0]: row[1:3] for row in rows if row and row[0][-1:] != "/"}

    def binaries(self, damaged: dict[str, str] | None = None) -> list[Binary]:
        """Every ELF file, cubin and fatbin, known by its content and never by its name.

        With `damaged`, each file's fault is put there.
        """
        found: list[Binary] = []
        for name in sorted(self.names):
            with self.archive.open(name) as member:
                start = member.read(4)
            fault = None
            if start in _READERS:
                with self.unpacked(name) as file:
                    binary = _READERS[start](file, name)
                found.append(binary)
                fault = binary.damage
            elif _is_no_binary(name, start):
                fault = "it is no binary" if start else "it is empty"
            if fault and damaged is not None:
                damaged[name] = fault
        return found

    def build_record(self) -> Record | None:
        """What cuwheels recorded of the build, if it built this wheel."""
        content = self.metadata_file(RECORD_FILE, MAX_TEXT_FILE)
        try:
            if content is None:
                return None
            return Record.model_validate_json(content)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise BadInput(
                f"{self.path}: cannot read {RECORD_FILE}: {key}: {problem['msg']}.",
                "If a newer cuwheels built the wheel, upgrade; otherwise the wheel is damaged.",
            ) from None

    def _over_limit(self, name: str, limit: str) -> BadInput:
        return BadInput(f"{self.path}: {name} is over the limit of {limit}.", _GET_IT_AGAIN)

    @contextmanager
    def unpacked(self, name: str) -> Iterator[IO[bytes]]:
        """A seekable copy on disk: a library can be larger than the memory to spare."""
        with self.archive.open(name) as member, tempfile.TemporaryFile() as file:
            shutil.copyfileobj(member, file, 2**20)
            try:
                yield file
            except Malformed as error:
                raise BadInput(f"{self.path}: {name}: {error}.", _GET_IT_AGAIN) from None


@contextmanager
def open_wheel(path: Path) -> Iterator[Wheel]:
    try:
        archive = zipfile.ZipFile(path)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}.", "Check the path.") from None
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise BadInput(f"{path} is cut short, or is not a wheel.", _GET_IT_AGAIN) from None
    with archive:
        try:
            yield Wheel(path, archive)
        except _CORRUPTION as error:
            raise BadInput(f"{path} is corrupt: {error}.", _GET_IT_AGAIN) from None


def refuse_browser_name(path: Path) -> None:
    """Refuse a name that a browser has changed, as installers would."""
    original = re.sub(r" ?\(\d+\)(?=\.whl$|$)", "", unquote(path.name))
    if original != path.name:
        rename = shlex.join(["mv", str(path), str(path.with_name(original.replace("/", "_")))])
        raise BadInput(f"A browser has changed the name of {path.name}.", f"Restore it: {rename}")


def read_by_content(file: IO[bytes], path: str) -> Binary | None:
    """Read an ELF file, a cubin or a fatbin; None if it is none of them."""
    file.seek(0)
    read = _READERS.get(file.read(4))
    return read(file, path) if read else None


def _read_fatbin(file: IO[bytes], path: str) -> Binary:
    entries = list(fatbin.read_entries(file, 0, file.seek(0, 2)))
    return Binary(path, "EM_CUDA", fatbin.fatbins_of(file, entries))


def _is_no_binary(name: str, start: bytes) -> bool:
    return bool(_BINARY_NAME.fullmatch(name)) and not _LINKER_SCRIPT.match(start)


_READERS: dict[bytes, Callable[[IO[bytes], str], Binary]] = {
    elf.ELF_MAGIC: elf.read_binary,
    fatbin.FATBIN_MAGIC.to_bytes(4, "little"): _read_fatbin,
}
