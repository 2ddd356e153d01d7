"""Reading a cicc, ptxas or cudafe++ command as a pure step: arguments and files in, files out."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from .wire import Files

OUTPUT_OPTIONS = {"-o", "--output-file", "--gen_c_file_name", "--stub_file_name"}
# cicc writes this large file, and nothing reads it.
UNUSED_OUTPUT_OPTION = "--gen_device_file_name"
MODULE_ID_OPTION = "--module_id_file_name"
# Their values look like files, but are only written into the output.
LABEL_OPTIONS = {"--orig_src_file_name", "--orig_src_path_name", "--include_file_name"}
INPUT_SUFFIX = {"cicc": ".ii", "ptxas": ".ptx", "cudafe++": ".ii"}
# Debug information names scratch files, so such a result cannot be reused.
DEBUG_FLAGS = {"-g", "-debug-compile", "--device-debug"}
# Line information resolves relative names against the working folder.
LINE_INFO_FLAGS = {"-generate-line-info", "--generate-line-info", "-lineinfo"}
TUNING_VARIABLES = re.compile(r"(LIB)?NVVM(?!IR_LIBRARY_DIR)|NV_|OCG|PTXAS|CICC(?!_PATH)")


@dataclass(frozen=True)
class Step:
    """Files are known by their role, since nvcc's names vary with the Python and target list."""

    tool: str
    arguments: list[str]
    inputs: dict[str, Path]
    outputs: dict[str, Path]
    unused_output: Path | None

    @property
    def environment(self) -> dict[str, str]:
        """The step sees no other variable, so no other can change its result."""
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
            "folder": str(Path.cwd()) if LINE_INFO_FLAGS & set(self.arguments) else None,
        }

    def names(self) -> dict[str, str]:
        unused = {UNUSED_OUTPUT_OPTION: self.unused_output} if self.unused_output else {}
        return {role: path.name for role, path in (self.inputs | self.outputs | unused).items()}

    def collect(self) -> Files:
        files = {role: path.read_bytes() for role, path in self.outputs.items()}
        return self._rename(files, to_roles=True)

    def restore(self, files: Files) -> None:
        files = self._rename(files, to_roles=False)
        for role, path in self.outputs.items():
            path.write_bytes(files[role])
        if self.unused_output:
            self.unused_output.touch()

    def _rename(self, files: Files, to_roles: bool) -> Files:
        """cicc's generated C names its own path, in a line marker."""
        renamed = dict(files)
        for role in {"--stub_file_name", "--gen_c_file_name"} & set(self.outputs):
            path, marker = b'"%s"' % bytes(self.outputs[role]), b'"<cuwheels %s>"' % role.encode()
            renamed[role] = files[role].replace(*((path, marker) if to_roles else (marker, path)))
        return renamed


def parse_step(tool: str, args: list[str]) -> Step | None:
    """Return None unless every file that the call reads or writes is accounted for."""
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
        elif "/" in word or os.path.isfile(word.rpartition("=")[2].lstrip("@")):  # noqa: PTH113
            return None
        else:
            arguments.append(word)
            continue
        arguments.append(f"<{role}>")
    if "source" not in inputs or not outputs or not all(p.is_file() for p in inputs.values()):
        return None
    return Step(tool, arguments, inputs, outputs, unused_output)
