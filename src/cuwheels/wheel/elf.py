"""The facts in one ELF file that decide where it loads and runs."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from cuwheels.model.arch import Arch
from cuwheels.model.platforms import PLATFORMS
from cuwheels.util import file_state
from cuwheels.wheel.device_code import Cubin, Malformed
from cuwheels.wheel.fatbin import Fatbin, FatbinEntry, fatbins_of, read_entries

ELF_MAGIC = b"\x7fELF"
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_LOCAL = 0
_WEAK = 2
_HIDDEN_VERSION = 0x8000
_FIRST_VERSION = 2
_DF_1_PIE = 0x8000000
# Far above any real file. A damaged one could otherwise claim work without end.
_MOST_SECTIONS = 100_000
_MOST_TAGS = 10_000
_MOST_NAME_BYTES = 2**29


@dataclass(frozen=True)
class Binary:
    path: str
    machine: str
    fatbins: tuple[Fatbin, ...] = ()
    is_program: bool = False
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    has_runpath: bool = False
    """Its `rpath` is a RUNPATH."""
    version_needs: dict[str, frozenset[str]] = field(default_factory=dict)
    """Symbol versions such as GLIBC_2.17, by the library that must define them."""
    versions: frozenset[str] = frozenset()
    """The symbol versions that it defines."""
    imports: dict[str, str | None] = field(default_factory=dict)
    """Symbols that must be found at load time, each with its version."""
    exports: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    """Each with all its versions."""
    hidden: frozenset[str] = frozenset()
    """Exports that only a reference with a version can bind to."""
    isa_level: int = 1
    """The instruction set level that it declares it needs."""
    page_size: int | None = None
    """The largest for which its segments are aligned."""

    @cached_property
    def cubins(self) -> frozenset[Arch]:
        """The targets that any of its fatbins has machine code for."""
        return frozenset(target for fatbin in self.fatbins for target in fatbin.cubins)

    @cached_property
    def ptx(self) -> dict[Arch, tuple[int, int]]:
        return dict(sorted(item for fatbin in self.fatbins for item in fatbin.ptx.items()))

    @property
    def fatbins_with_code(self) -> list[Fatbin]:
        return [fatbin for fatbin in self.fatbins if not fatbin.is_empty]

    def defines(self, symbol: str, version: str | None) -> bool:
        """Whether the loader would bind such a reference to this file."""
        versions = self.exports.get(symbol)
        if versions is None:
            return False
        if version is None:
            return symbol not in self.hidden
        return version in versions or None in versions

    @property
    def has_device_code(self) -> bool:
        return bool(self.cubins or self.ptx or self.unknown_entries)

    @property
    def unknown_entries(self) -> int:
        return sum(fatbin.unknown_entries for fatbin in self.fatbins)

    @property
    def damage(self) -> str | None:
        """The first fault in its device code."""
        return next((fault for fatbin in self.fatbins for fault in fatbin.damage), None)

    @property
    def has_kernels(self) -> bool:
        """Whether it holds a kernel, or expects to: it registers each one when it is loaded."""
        if any(code.kernels for fatbin in self.fatbins for code in fatbin.code.values()):
            return True
        return "__cudaRegisterFunction" in self.imports and not self.fatbins_with_code

    @property
    def outside_rpath(self) -> list[str]:
        """The RPATH entries that do not start from the binary's own directory."""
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
        if not any(map(old_string.match, self.imports)):
            return None
        return "pre-cxx11"


def is_elf(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(4) == ELF_MAGIC


@contextmanager
def parsing(file: IO[bytes]) -> Iterator[ELFFile]:
    """Open an ELF file; inside the block, any sign of damage raises `Malformed`."""
    try:
        size = file.seek(0, os.SEEK_END)
        elf = ELFFile(file)
        if elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"] > size:
            raise Malformed("the ELF file is cut short")
        if elf.num_sections() > _MOST_SECTIONS:
            raise Malformed(f"the ELF file has more than {_MOST_SECTIONS:,} sections")
        yield elf
    except (
        *(ELFError, ConstructError, struct.error, AssertionError, AttributeError),
        *(LookupError, OverflowError, MemoryError, OSError, ValueError, TypeError, StopIteration),
    ) as error:  # pyelftools trusts the offsets that it reads
        raise Malformed(f"the ELF file is damaged ({error})") from None


def read_binary(file: IO[bytes], path: str, with_device_code: bool = True) -> Binary:
    with parsing(file) as elf:
        machine = str(elf["e_machine"])
        if machine == "EM_CUDA":
            return Binary(path, machine, (_loose_cubin(file),))
        sections: dict[str, Any] = {s["sh_type"]: s for s in elf.iter_sections()}
        dynamic = sections.get("SHT_DYNAMIC")
        if dynamic:
            listed = list(islice(dynamic.iter_tags(), _MOST_TAGS))
        else:
            listed = []
        tags = {tag["d_tag"]: tag for tag in listed}
        paths = getattr(tags.get("DT_RPATH"), "rpath", "")
        paths = getattr(tags.get("DT_RUNPATH"), "runpath", paths)
        is_pie = "DT_FLAGS_1" in tags and tags["DT_FLAGS_1"]["d_val"] & _DF_1_PIE
        version_needs, needed_names = _needed_versions(sections)
        defined_names = _defined_versions(sections)
        imports, exports, hidden = _symbols(elf, sections, needed_names | defined_names)
        return Binary(
            path,
            machine,
            fatbins_of(file, list(fatbin_entries(elf))) if with_device_code else (),
            is_program=elf["e_type"] == "ET_EXEC" or bool(is_pie),
            soname=getattr(tags.get("DT_SONAME"), "soname", None),
            needed=tuple(tag.needed for tag in listed if tag["d_tag"] == "DT_NEEDED"),
            rpath=tuple(filter(None, paths.split(":"))),
            has_runpath="DT_RUNPATH" in tags,
            version_needs=version_needs,
            versions=frozenset(defined_names.values()),
            imports=imports,
            exports=exports,
            hidden=hidden,
            isa_level=_isa_level(elf),
            page_size=_page_size(elf),
        )


def read_file(path: Path) -> Binary | None:
    """The linking facts of a file on disk, if it is a library or a program."""
    if not path.is_file():
        return None
    return _read_file(path, file_state(path))


@lru_cache(maxsize=256)
def _read_file(path: Path, state: object) -> Binary | None:
    with path.open("rb") as file:
        if not is_elf(file):
            return None
        return read_binary(file, path.name, with_device_code=False)


def fatbin_entries(elf: ELFFile) -> Iterator[FatbinEntry]:
    section = elf.get_section_by_name(".nv_fatbin")
    if section and section["sh_type"] != "SHT_NOBITS":
        start = section["sh_offset"]
        yield from read_entries(elf.stream, start, start + section["sh_size"])


def _isa_level(elf: ELFFile) -> int:
    note = elf.get_section_by_name(".note.gnu.property")
    for platform in PLATFORMS.values():
        if note and platform.isa_property and elf["e_machine"] == platform.elf_machine:
            _, _, rest = note.data().partition(struct.pack("<II", platform.isa_property, 4))
            return max(1, int.from_bytes(rest[:4], "little").bit_length())
    return 1


def _page_size(elf: ELFFile) -> int | None:
    """A segment's address and its offset in the file must also be a whole number of pages apart."""
    bits = 0
    for segment in elf.iter_segments("PT_LOAD"):
        bits |= segment["p_align"] | abs(segment["p_vaddr"] - segment["p_offset"])
    return bits & -bits or None


def _loose_cubin(file: IO[bytes]) -> Fatbin:
    file.seek(0)
    try:
        cubin = Cubin(file.read())
        return Fatbin(frozenset([cubin.target]), code={cubin.target.sm: cubin.device_code()})
    except Malformed as error:
        raise Malformed(f"the ELF file {error}") from None


def _needed_versions(sections: dict[str, Any]) -> tuple[dict[str, frozenset[str]], dict[int, str]]:
    """The symbol versions that it needs: by library, and by the number that symbols use."""
    needs: dict[str, frozenset[str]] = {}
    names: dict[int, str] = {}
    section = sections.get("SHT_GNU_verneed")
    libraries = section.iter_versions() if section else ()
    pairs = ((library, version) for library, versions in libraries for version in versions)
    for library, version in islice(pairs, _MOST_TAGS):
        needs[library.name] = needs.get(library.name, frozenset()) | {version.name}
        names[version["vna_other"] & ~_HIDDEN_VERSION] = version.name
    return needs, names


def _defined_versions(sections: dict[str, Any]) -> dict[int, str]:
    section = sections.get("SHT_GNU_verdef")
    if section is None:
        return {}
    defined = islice(section.iter_versions(), _MOST_TAGS)
    # The first is the library's own name.
    return {v["vd_ndx"]: next(names).name for v, names in defined if v["vd_ndx"] >= _FIRST_VERSION}


def _symbols(
    elf: ELFFile, sections: dict[str, Any], version_names: dict[int, str]
) -> tuple[dict[str, str | None], dict[str, tuple[str | None, ...]], frozenset[str]]:
    """Read imports and exports in bulk: pyelftools would take many seconds over torch's."""
    imports: dict[str, str | None] = {}
    exports: dict[str, tuple[str | None, ...]] = {}
    table = sections.get("SHT_DYNSYM")
    if table is None or elf.elfclass != 64 or not elf.little_endian:
        return imports, exports, frozenset()
    strings = table.stringtable.data()
    visible = set()
    name_bytes = 0
    numbers = b""
    if "SHT_GNU_versym" in sections:
        numbers = sections["SHT_GNU_versym"].data()
    for index, (start, info, section) in enumerate(_SYMBOL.iter_unpack(table.data())):
        binding = info >> 4
        if binding == _LOCAL or (section == 0 and binding == _WEAK):
            continue
        name = strings[start : strings.index(0, start)].decode(errors="replace")
        name_bytes += len(name)
        if name_bytes > _MOST_NAME_BYTES:
            raise Malformed("the names of its symbols are impossibly long")
        number = int.from_bytes(numbers[2 * index : 2 * index + 2], "little")
        version = version_names.get(number & ~_HIDDEN_VERSION)
        if not section:
            imports[name] = version
            continue
        known = exports.get(name, ())
        if version not in known:
            exports[name] = (*known, version)
        # A reference with no version takes the default version, or the library's first.
        if not number & _HIDDEN_VERSION or number & ~_HIDDEN_VERSION <= _FIRST_VERSION:
            visible.add(name)
    return imports, exports, frozenset(exports.keys() - visible)
