"""Stubs of the NVIDIA driver's libraries for another processor, made from NVIDIA's own."""

import subprocess
from pathlib import Path
from typing import cast

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

# CUDA_ERROR_STUB_LIBRARY, as NVIDIA's stub answers. To NVML's callers it is an error too.
STUB_ERROR = 34


def remake_stubs(directory: Path, gcc: Path) -> None:
    """Replace each library by one with the same name and functions, compiled by `gcc`."""
    for stub in list(directory.iterdir()):
        if stub.suffix != ".so":
            stub.unlink()
            continue
        source = "".join(f"int {name}(void) {{ return {STUB_ERROR}; }}\n" for name in _calls(stub))
        stub.unlink()  # it is a hard link into the package cache
        options = ["-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{stub.name}.1"]
        command = [str(gcc), *options, "-x", "c", "-", "-o", str(stub)]
        subprocess.run(command, input=source.encode(), env={"PATH": str(gcc.parent)}, check=True)


def _calls(library: Path) -> list[str]:
    with library.open("rb") as file:
        table = cast(SymbolTableSection, next(ELFFile(file).iter_sections("SHT_DYNSYM")))
        defined = (s.name for s in table.iter_symbols() if s["st_shndx"] != "SHN_UNDEF")
        return sorted(name for name in defined if name.startswith(("cu", "nvml")))
