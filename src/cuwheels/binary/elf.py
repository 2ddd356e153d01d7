"""The facts in one ELF file that decide where it loads and runs."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from cuwheels.binary.fatbin import Entry, Malformed, read_entries
from cuwheels.spec.archs import Arch

MAGIC = b"\x7fELF"
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_LOCAL, _WEAK = 0, 2


@dataclass(frozen=True)
class Binary:
    path: str
    machine: str
    cubins: frozenset[Arch] = frozenset()
    ptx: dict[Arch, tuple[int, int]] = field(default_factory=dict)
    """Each PTX target, with the newest ISA version that it is written in."""
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    version_needs: dict[str, frozenset[str]] = field(default_factory=dict)
    """Symbol versions such as GLIBC_2.17, by the library that must define them."""
    imports: dict[str, str | None] = field(default_factory=dict)
    """Symbols that must be found at load time, each with its version."""
    exports: dict[str, str | None] = field(default_factory=dict)

    @property
    def has_device_code(self) -> bool:
        return bool(self.cubins or self.ptx)

    @property
    def outside_rpath(self) -> list[str]:
        """The RPATH entries that do not start from the binary's own folder."""
        return [entry for entry in self.rpath if not entry.startswith(("$ORIGIN", "${ORIGIN}"))]

    def floor(self, family: str) -> str | None:
        """The newest needed version of a family such as "GLIBC" or "GLIBCXX"."""
        pattern = re.compile(rf"{family}_(\d+(\.\d+)*)")
        versions = (v for needs in self.version_needs.values() for v in needs)
        numbers = [match[1] for match in map(pattern.fullmatch, versions) if match]
        return max(numbers, key=lambda text: [int(n) for n in text.split(".")], default=None)

    @property
    def string_abi(self) -> str | None:
        """Which std::string its symbols name, if any."""
        if any("cxx11" in name for name in (*self.imports, *self.exports)):
            return "cxx11"
        old_string = re.compile(r"_ZNK?Ss|_Z.*[KRPE]Ss")
        return "pre-cxx11" if any(map(old_string.match, self.imports)) else None


def is_elf(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(4) == MAGIC


@contextmanager
def parsing(file: IO[bytes]) -> Iterator[ELFFile]:
    """Open an ELF file; inside the block, any sign of damage raises `Malformed`."""
    try:
        size = file.seek(0, os.SEEK_END)
        elf = ELFFile(file)
        if elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"] > size:
            raise Malformed("the ELF file is cut short")
        yield elf
    except (
        *(ELFError, ConstructError, struct.error, AssertionError, AttributeError),
        *(LookupError, OverflowError, MemoryError, OSError, ValueError, TypeError),
    ) as error:  # pyelftools trusts the offsets that it reads
        raise Malformed(f"the ELF file is damaged ({error})") from None


def read_binary(file: IO[bytes], path: str, with_device_code: bool = True) -> Binary:
    with parsing(file) as elf:
        machine = str(elf["e_machine"])
        if machine == "EM_CUDA":
            return Binary(path, machine, cubins=frozenset([_cubin_target(elf)]))
        sections: dict[str, Any] = {s["sh_type"]: s for s in elf.iter_sections()}
        tags = list(sections["SHT_DYNAMIC"].iter_tags()) if "SHT_DYNAMIC" in sections else []
        paths = [getattr(tag, "runpath", None) or getattr(tag, "rpath", "") for tag in tags]
        version_needs, version_names = _versions(sections)
        imports, exports = _symbols(elf, sections, version_names)
        cubins, ptx = device_code(list(fatbin_entries(elf)) if with_device_code else [])
        return Binary(
            path,
            machine,
            cubins,
            ptx,
            needed=tuple(tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"),
            rpath=tuple(part for joined in paths for part in joined.split(":") if part),
            version_needs=version_needs,
            imports=imports,
            exports=exports,
        )


def read_file(path: Path) -> Binary | None:
    """The linking facts of a file on disk, if it is a library or a program."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return read_binary(file, path.name, with_device_code=False) if is_elf(file) else None


def fatbin_entries(elf: ELFFile) -> Iterator[Entry]:
    section = elf.get_section_by_name(".nv_fatbin")
    if section and section["sh_type"] != "SHT_NOBITS":
        start = section["sh_offset"]
        yield from read_entries(elf.stream, start, start + section["sh_size"])


def device_code(entries: list[Entry]) -> tuple[frozenset[Arch], dict[Arch, tuple[int, int]]]:
    ptx = sorted((entry.target, entry.version) for entry in entries if entry.kind == "ptx")
    return frozenset(entry.target for entry in entries if entry.kind == "cubin"), dict(ptx)


def _cubin_target(elf: ELFFile) -> Arch:
    flags = elf["e_flags"]
    if elf["e_ident"]["EI_ABIVERSION"] < 8:
        sm, suffix = flags & 0xFF, "a" if flags & 0x800 else ""
    else:
        sm, suffix = flags >> 8 & 0xFF, "a" if flags & 0x8 else ""
    # From CUDA 13 on, only ptxas's note of its own options tells family code from plain.
    note = elf.get_section_by_name(".note.nv.tkinfo")
    if note and (match := re.search(rb"-arch sm_\d+([af])", note.data())):
        suffix = match[1].decode()
    return Arch(sm // 10, sm % 10, suffix)


def _versions(sections: dict[str, Any]) -> tuple[dict[str, frozenset[str]], dict[int, str]]:
    needs: dict[str, frozenset[str]] = {}
    names: dict[int, str] = {}
    if needed := sections.get("SHT_GNU_verneed"):
        for library, versions in needed.iter_versions():
            numbered = {version["vna_other"]: version.name for version in versions}
            needs[library.name] = frozenset(numbered.values())
            names |= numbered
    if defined := sections.get("SHT_GNU_verdef"):
        for version, spellings in defined.iter_versions():
            if version["vd_ndx"] > 1:  # the first is the library's own name
                names[version["vd_ndx"]] = next(spellings).name
    return needs, names


def _symbols(
    elf: ELFFile, sections: dict[str, Any], version_names: dict[int, str]
) -> tuple[dict[str, str | None], dict[str, str | None]]:
    """Unpacked in bulk: pyelftools would take many seconds over torch's symbols."""
    imports: dict[str, str | None] = {}
    exports: dict[str, str | None] = {}
    table = sections.get("SHT_DYNSYM")
    if table is None or elf.elfclass != 64 or not elf.little_endian:
        return imports, exports
    strings = table.stringtable.data()
    numbers = sections["SHT_GNU_versym"].data() if "SHT_GNU_versym" in sections else b""
    for index, (start, info, section) in enumerate(_SYMBOL.iter_unpack(table.data())):
        binding = info >> 4
        if binding == _LOCAL or (section == 0 and binding == _WEAK):
            continue
        name = strings[start : strings.index(0, start)].decode(errors="replace")
        number = int.from_bytes(numbers[2 * index : 2 * index + 2], "little") & 0x7FFF
        (exports if section else imports)[name] = version_names.get(number)
    return imports, exports
