"""Saying where two wheels, or two binaries, differ."""

import hashlib
import io
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, cast

from cuwheels.util import first_few
from cuwheels.wheel import elf, fatbin
from cuwheels.wheel.archive import Wheel
from cuwheels.wheel.symbols import demangle

_MOST_NAMED = 5


def machine_code(file: IO[bytes]) -> Iterator[tuple[str, str, bytes]]:
    """Yield the target, the name and the machine code of each kernel in a binary."""
    with elf.parsing(file) as binary:
        cubins = [entry for entry in elf.fatbin_entries(binary) if entry.kind == "cubin"]
    for entry in cubins:
        with elf.parsing(io.BytesIO(fatbin.read_payload(file, entry))) as cubin:
            for section in cubin.iter_sections():
                if section.name.startswith(".text."):
                    yield entry.target.sm, section.name.removeprefix(".text."), section.data()


def kernel_digests(file: IO[bytes]) -> dict[tuple[str, str], str]:
    """The digest of each kernel's machine code, by target and kernel name."""
    digests: dict[tuple[str, str], str] = defaultdict(str)
    for target, name, code in machine_code(file):
        # Several files can hold a kernel of the same name.
        digests[target, name] += hashlib.sha256(code).hexdigest()
    return dict(digests)


def changed_files(first: Wheel, second: Wheel) -> list[str]:
    """Name the files that differ, or that only one wheel has. RECORD only repeats the others."""
    names = {*first.names, *second.names} - {f"{first.dist_info}/RECORD"}
    shared = {*first.names} & {*second.names}
    return [
        name
        for name in sorted(names)
        if name not in shared or _digest(first, name) != _digest(second, name)
    ]


def differences(first: Wheel, second: Wheel) -> list[str]:
    """Describe, one file to a line, how two wheels with different hashes differ."""
    lines = []
    for name in changed_files(first, second):
        if name not in first.names or name not in second.names:
            lines.append(f"{name}: only in one wheel")
            continue
        with first.unpacked(name) as one, second.unpacked(name) as other:
            lines.append(f"{name}: {_where(one, other)}")
    if not lines:
        return ["the files are equal, but RECORD or the archive's order, dates or modes differ"]
    return lines


def _where(one: IO[bytes], other: IO[bytes]) -> str:
    if not (elf.is_elf(one) and elf.is_elf(other)):
        return "the contents differ"
    left = _section_digests(one)
    right = _section_digests(other)
    sections = sorted({name for name, _ in left.items() ^ right.items()})
    named = first_few(sections, _MOST_NAMED)
    text = "the ELF headers differ"
    if named:
        text = f"sections {named} differ"
    if ".nv_fatbin" in sections:
        changed = kernel_digests(one).items() ^ kernel_digests(other).items()
        kernels = sorted({f"{demangle(kernel)} for {target}" for (target, kernel), _ in changed})
        named = first_few(kernels, _MOST_NAMED)
        text += f"; kernels {named}" if named else "; no kernel's machine code does"
    return text


def _section_digests(file: IO[bytes]) -> dict[str, str]:
    with elf.parsing(file) as binary:
        stored = (s for s in binary.iter_sections() if s["sh_type"] != "SHT_NOBITS")
        return {section.name: hashlib.sha256(section.data()).hexdigest() for section in stored}


def _digest(wheel: Wheel, name: str) -> bytes:
    with wheel.archive.open(name) as member:
        return hashlib.file_digest(cast(zipfile.ZipExtFile, member), "sha256").digest()
