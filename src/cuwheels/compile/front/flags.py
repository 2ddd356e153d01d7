"""The changes made to nvcc's and gcc's command lines, and nothing else."""

import re
import zlib
from pathlib import Path

from .config import Config

SOURCE_SUFFIXES = (".cu", ".c", ".cc", ".cpp", ".cxx")
LINE_INFO_FLAGS = ("-lineinfo", "--generate-line-info")
NAMES_FOLDER = re.compile(
    r"(^|[\s,='\"])(-g(?!encode)|-G|-lineinfo|-\S*(debug|line-info|coverage|profile))"
)
TORCH_LIBRARY = re.compile(r"(-l|.*/lib)(c10|torch)\w*(\.so)?")
COMPILER_TEST = re.compile(r"/(CMakeTmp|CMakeScratch|CompilerIdCUDA)/|/cuwheels-probe\.o$")
# nvcc's threads only ask for steps; the scheduler decides how many of them run.
NVCC_THREADS = "--threads=16"


def source_of(args: list[str]) -> str | None:
    """The file that a command compiles, if there is exactly one."""
    sources = [
        word
        for option, word in zip(["", *args], args, strict=False)
        if word.endswith(SOURCE_SUFFIXES) and not word.startswith("-") and option != "-include"
    ]
    return sources[0] if len(sources) == 1 else None


def value_of(args: list[str], *options: str) -> str | None:
    for word, following in zip(args, [*args[1:], None], strict=True):
        option, equals, value = word.partition("=")
        if option in options:
            return value if equals else following
    return None


def nvcc_arguments(args: list[str], config: Config) -> list[str]:
    source, output = source_of(args), value_of(args, "-o", "--output-file")
    if source is None or output is None:
        return args
    kept = _without(args, r"-t\d*|--threads")
    kept = [word for word in kept if config.line_info or word not in LINE_INFO_FLAGS]
    if config.gencode:
        kept = [*_without(kept, "-gencode|--generate-code"), *config.gencode]
    for real, virtual in config.ptx_from.items():
        own = re.compile(rf"\barch=compute_{real}(?=,code=sm_{real}$)")
        kept = [own.sub(f"arch=compute_{virtual}", word) for word in kept]
    # The object's folder names the Python, so only its base name may go into the seed.
    seed = zlib.crc32(bytes(Path(source).absolute()) + b"\0" + bytes(Path(Path(output).name)))
    given = {_option_name(word) for word in kept}
    added = [*config.nvcc_flags, *[f"--frandom-seed={seed}"] * config.seeded, NVCC_THREADS]
    added = [flag for flag in added if _option_name(flag) not in given & _SINGLE_USE]
    return [*_with_fixed_includes(kept, config), *added]


def host_arguments(args: list[str], config: Config) -> list[str]:
    """A library that does not link torch gets a private libstdc++.

    gcc's own is newer than manylinux allows. torch's libraries export the missing symbols,
    and code that passes C++ objects to torch has to share its runtime.
    """
    links_torch = any(TORCH_LIBRARY.fullmatch(word) for word in args)
    if "-shared" in args and config.private_libstdcxx and not links_torch:
        return [*args, "-static-libstdc++", "-Wl,--exclude-libs,libstdc++.a"]
    return args


def package_source(args: list[str]) -> str | None:
    """The file, if this call makes an object of the package and is not a test of the compiler."""
    source, output = source_of(args), value_of(args, "-o", "--output-file")
    if source is None or output is None or not {"-c", "-dc", "--compile"} & set(args):
        return None
    return (
        None if COMPILER_TEST.search(str(Path(output).absolute())) else str(Path(source).absolute())
    )


def depends_on_working_folder(args: list[str]) -> bool:
    """Debug and line information name it, and so may the id of a source with a relative path."""
    return not Path(source_of(args) or "").is_absolute() or any(map(NAMES_FOLDER.search, args))


def device_step_count(args: list[str]) -> int:
    """How many cicc and ptxas runs an nvcc call stands for."""
    text = " ".join(args)
    virtual = set(re.findall(r"arch=(compute_\w+)", text))
    return len(virtual) + len(set(re.findall(r"\bsm_\w+", text))) or 2


_SINGLE_USE = {"frandom-seed", "compress-mode", "objdir-as-tempdir"}


def _without(args: list[str], option: str) -> list[str]:
    """Drop an option with its value, whether that is joined to it or follows it."""
    return [
        word
        for before, word in zip(["", *args], args, strict=False)
        if not re.fullmatch(rf"({option})(=.*)?", word)
        and not (re.fullmatch(option, before) and not before[-1].isdigit())
    ]


def _option_name(word: str) -> str:
    return word.lstrip("-").partition("=")[0]


def _with_fixed_includes(args: list[str], config: Config) -> list[str]:
    """Header paths end up in the preprocessed source, so they must not name the Python."""
    for varying, fixed in config.fixed_folders.items():
        pattern = re.compile(rf"^(-I|-isystem=?)?{re.escape(varying)}(?=/|$)")
        args = [pattern.sub(r"\g<1>" + fixed.replace("\\", r"\\"), word) for word in args]
    return args
