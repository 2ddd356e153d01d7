"""Reading the command of a tool of nvcc's as a pure step: arguments and files in, files out."""

import hashlib
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path

from .flags import value_of
from .protocol import Files

OUTPUT_OPTIONS = {"-o", "--output-file", "--gen_c_file_name", "--stub_file_name"}
# cicc writes this large file, and nothing reads it.
UNUSED_OUTPUT_OPTION = "--gen_device_file_name"
MODULE_ID_OPTION = "--module_id_file_name"
# Their values look like files, but are only written into the output.
LABEL_OPTIONS = {"--orig_src_file_name", "--orig_src_path_name", "--include_file_name"}
INPUT_SUFFIX = {"cicc": ".ii", "ptxas": ".ptx", "cudafe++": ".ii"}
# Debug information names scratch files, so such a result cannot be reused.
# The last one copies lines into the PTX from source files that are not in the key.
DEBUG_FLAGS = {"-g", "-debug-compile", "--device-debug", "-show-src"}
# Line information resolves relative names against the working directory.
_LINE_INFO = {"-generate-line-info", "--generate-line-info", "-lineinfo"}
# In a line marker of C, or in a `.file` of PTX.
_RELATIVE_NAME = re.compile(rb'\n(?:#(?:line)?|\s*\.file)\s+\d+\s+"[^/<]')
TUNING_VARIABLES = re.compile(r"(LIB)?NVVM(?!IR_LIBRARY_DIR)|NV_|OCG|PTXAS|CICC(?!_PATH)")
_FATBIN_IMAGE = re.compile(r"(--image3=kind=(?:elf|ptx),sm=\w+),file=([^,]+)")
_FATBIN_OUTPUT = re.compile(r"(--create|--embedded-fatbin)=(.+)")
_FATBIN_SETTING = re.compile(r"--?(64|device-c|compress[\w=-]*|(ident|(cicc-)?cmdline)=.*)")
_FATBIN_MAGIC = b"\x50\xed\x55\xba"
_EMBEDDED_FATBIN_ENDS = tuple(
    last + b"\n#ifdef __cplusplus\n}\n#endif\n"
    for last in (b"#undef __CUDAFATBINSECTION", b"fatbinData, 0 };")  # it varies with the toolkit
)
CUT_SHORT = b"cuwheels: error: ptxas wrote only part of its cubin: No space left on device\n"
# Of the segment and section tables: both offsets, then the size and count of each one's entries.
_ELF_HEADER = struct.Struct("<32xQQ6xHHHH2x")


@dataclass(frozen=True)
class CudaStep:
    """One call. Its files go by role, since nvcc's names vary with the Python and targets."""

    tool: str
    arguments: list[str]
    inputs: dict[str, Path]
    outputs: dict[str, Path]
    unused_output: Path | None
    folder: str | None = None
    """The working directory, if the result may name it."""

    @property
    def has_relative_names(self) -> bool:
        return bool(_RELATIVE_NAME.search(b"\n" + self.inputs["source"].read_bytes()))

    @property
    def environment(self) -> dict[str, str]:
        """The only variables that the step sees, so that no other can change its result."""
        fixed = ("NVVMIR_LIBRARY_DIR", "TMPDIR")
        return {k: v for k, v in os.environ.items() if k in fixed or TUNING_VARIABLES.match(k)}

    def identity(self) -> dict[str, object]:
        """Everything that decides the result, apart from the tool itself."""
        return {
            "arguments": self.arguments,
            "inputs": {
                role: hashlib.sha256(path.read_bytes()).hexdigest()
                for role, path in self.inputs.items()
            },
            "environment": {k: v for k, v in os.environ.items() if TUNING_VARIABLES.match(k)},
            "folder": self.folder,
        }

    def names(self) -> dict[str, str]:
        if self.unused_output:
            unused = {UNUSED_OUTPUT_OPTION: self.unused_output}
        else:
            unused = {}
        return {role: path.name for role, path in (self.inputs | self.outputs | unused).items()}

    def collect(self) -> Files:
        files = {role: path.read_bytes() for role, path in self.outputs.items()}
        if self.tool == "fatbinary" and not all(map(_is_whole_fatbin, files.values())):
            return {}
        return self._rename(files, to_roles=True)

    def restore(self, files: Files) -> None:
        files = self._rename(files, to_roles=False)
        for role, path in self.outputs.items():
            path.write_bytes(files[role])
        if self.unused_output:
            self.unused_output.touch()

    def _rename(self, files: Files, to_roles: bool) -> Files:
        """Swap paths and roles in cicc's generated C, which names its own path."""
        renamed = dict(files)
        for role in {"--stub_file_name", "--gen_c_file_name"} & set(self.outputs):
            path = b'"%s"' % bytes(self.outputs[role])
            marker = b'"<cuwheels %s>"' % role.encode()
            renamed[role] = files[role].replace(*((path, marker) if to_roles else (marker, path)))
        return renamed


def parse_cuda_step(tool: str, args: list[str]) -> CudaStep | None:
    """Return None unless every file that the call reads or writes is accounted for."""
    if tool == "fatbinary":
        return _parse_fatbinary(args)
    if tool not in INPUT_SUFFIX or DEBUG_FLAGS & set(args):
        return None
    arguments: list[str] = []
    inputs: dict[str, Path] = {}
    outputs: dict[str, Path] = {}
    unused_output = None
    for option, word in zip(["", *args], args, strict=False):
        role = option
        if option in LABEL_OPTIONS or (tool, option) == ("cudafe++", "--stub_file_name"):
            arguments.append(word)
            continue
        if option == UNUSED_OUTPUT_OPTION:
            unused_output = Path(word)
        elif option in OUTPUT_OPTIONS:
            outputs[role] = Path(word)
        elif option == MODULE_ID_OPTION:
            (outputs if "--gen_module_id_file" in args else inputs)[role] = Path(word)
        elif word.endswith(INPUT_SUFFIX[tool]) and "source" not in inputs:
            role = "source"
            inputs[role] = Path(word)
        elif _may_name_a_file(word):
            return None
        else:
            arguments.append(word)
            continue
        arguments.append(f"<{role}>")
    if "source" not in inputs or not outputs or not all(p.is_file() for p in inputs.values()):
        return None
    folder = str(Path.cwd()) if _LINE_INFO & set(arguments) else None
    return CudaStep(tool, arguments, inputs, outputs, unused_output, folder)


def _may_name_a_file(word: str) -> bool:
    value = word.rpartition("=")[2].lstrip("@")
    is_switch = word.startswith("-") and value in ("0", "1")  # `2>1` leaves a file of that name
    return "/" in word or (os.path.isfile(value) and not is_switch)  # noqa: PTH113


def _parse_fatbinary(args: list[str]) -> CudaStep | None:
    """Its files are joined to their options. Compressing them can take seconds."""
    arguments: list[str] = []
    inputs: dict[str, Path] = {}
    outputs: dict[str, Path] = {}
    for word in args:
        image = _FATBIN_IMAGE.fullmatch(word)
        output = _FATBIN_OUTPUT.fullmatch(word)
        if image:
            arguments.append(image[1])
            inputs[str(len(inputs))] = Path(image[2])
        elif output:
            arguments.append(output[1])
            outputs[output[1]] = Path(output[2])
        elif _FATBIN_SETTING.fullmatch(word):
            arguments.append(word)
        else:
            return None
    if not inputs or not outputs or not all(path.is_file() for path in inputs.values()):
        return None
    return CudaStep("fatbinary", arguments, inputs, outputs, None)


def _is_whole_fatbin(content: bytes) -> bool:
    """Check either of fatbinary's outputs. It ignores a failed write, and exits with 0."""
    if content.startswith(_FATBIN_MAGIC):
        return len(content) == 16 + int.from_bytes(content[8:16], "little")
    return content.endswith(_EMBEDDED_FATBIN_ENDS)


def has_cut_its_cubin_short(tool: str, args: list[str]) -> bool:
    """Whether ptxas left half a cubin. It ignores a failed write, and exits with 0."""
    output = Path(value_of(args, "-o") or "")
    target = value_of(args, "-arch") or ""
    is_cubin = tool == "ptxas" and target.startswith("sm_") and output.is_file()
    return is_cubin and is_cut_short(output)


def is_cut_short(cubin: Path) -> bool:
    """Whether the file ends before its segment and section tables do."""
    with cubin.open("rb") as file:
        header = file.read(_ELF_HEADER.size)
    if len(header) < _ELF_HEADER.size:
        return True
    segments, sections, segment, segment_count, section, section_count = _ELF_HEADER.unpack(header)
    end: int = max(segments + segment * segment_count, sections + section * section_count)
    return cubin.stat().st_size < end
