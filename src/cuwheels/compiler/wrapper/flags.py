"""The changes made to nvcc's and gcc's command lines, and nothing else."""

import hashlib
import os
import re
import zlib
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from .protocol import WrapperConfig
from .response_files import edit_nvcc, expand_gcc, expand_nvcc

SOURCE_SUFFIXES = (".cu", ".c", ".cc", ".cpp", ".cxx")
LINE_INFO_FLAGS = ("-lineinfo", "--generate-line-info")
_LINKS_TORCH = re.compile(r"(-l|-l:lib|(.*/)?lib)(c10|torch)\w*(\.so)?")
COMPILER_TEST = re.compile(
    r"/(CMakeTmp|CMakeScratch|CompilerId\w+|_CMakeLTOTest-\w+|meson-private)/"
    r"|/(conftest|cuwheels-probe)(\.\w+)?$"
)
DESCRIPTOR = re.compile(r"/dev/(stdin$|fd/)|/proc/self/fd/")
NOT_LINKING = {"-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"}
# nvcc's threads only ask for steps; the scheduler decides how many of them run.
NVCC_THREADS = "--threads=16"
THREAD_OPTIONS = r"-t\d*|--threads"
# In these modes nvcc names its scratch files after the object, as --objdir-as-tempdir asks.
OBJECT_MODES = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}
KEEP_OPTIONS = {"keep", "keep-dir", "save-temps"}
_SINGLE_USE = {"frandom-seed", "compress-mode", "objdir-as-tempdir"}


def sources_of(args: list[str]) -> list[str]:
    return [
        word
        for option, word in zip(["", *args], args, strict=False)
        if word.endswith(SOURCE_SUFFIXES) and not word.startswith("-") and option != "-include"
    ]


def source_of(args: list[str]) -> str | None:
    """The file that a command compiles, if there is exactly one."""
    sources = sources_of(args)
    return sources[0] if len(sources) == 1 else None


def value_of(args: list[str], *options: str) -> str | None:
    for word, following in zip(args, [*args[1:], None], strict=True):
        option, equals, value = word.partition("=")
        if option in options:
            return value if equals else following
    return None


def nvcc_arguments(args: list[str], config: WrapperConfig, scratch: Path) -> list[str]:
    """Return what the real nvcc gets. `scratch` is an empty directory from `scratch_name`."""
    expanded = expand_nvcc(args)
    if all(word.startswith("-") for word in expanded):
        return args  # a question such as --version
    if any(_has_own_ptx(source, config) for source in sources_of(expanded)):
        config = replace(config, ptx_from={})
    kept = edit_nvcc(args, lambda words: _edited(words, config), scratch)
    added = [*config.nvcc_flags]
    if config.seeded:
        added.append(f"--frandom-seed={_seed(expanded)}")
    if not config.has_kernels and not is_compiler_test(expanded):
        added.append("--fdevice-syntax-only")
    given = {option_name(word) for word in expanded}
    added = [flag for flag in added if option_name(flag) not in given & _SINGLE_USE]
    # Otherwise the scratch files' names hold the process id, and the binary holds those names.
    # Kept files are named after their source alone, so two sources of one name would collide.
    stems = [Path(source).stem for source in sources_of(expanded)]
    has_stable_names = OBJECT_MODES & set(expanded) or KEEP_OPTIONS & given
    if not has_stable_names and len(set(stems)) == len(stems):
        added += ["--keep", f"--keep-dir={scratch}"]
    targets = _with_shared_ptx(config.gencode or [], config)
    if {*OBJECT_MODES, "-dlink", "--device-link"} & set(expanded):
        targets += _assembled_from_ptx([*expand_nvcc(kept), *targets], config.code_for_gpus)
    return [*_with_fixed_includes(kept, config), *targets, *added, NVCC_THREADS]


def scratch_name(args: list[str]) -> str:
    """A name that is the same for every run of this call, and differs for any other call."""
    words = [bytes(Path.cwd()), *map(os.fsencode, _without(args, THREAD_OPTIONS))]
    return f"nvcc-{hashlib.sha256(repr(words).encode()).hexdigest()[:16]}"


def host_arguments(args: list[str], config: WrapperConfig) -> list[str]:
    """Return what the real gcc gets. A library that does not link torch gets its own libstdc++.

    gcc's own is newer than manylinux allows. torch's libraries export the missing symbols,
    and code that passes C++ objects to torch has to share its runtime.
    """
    expanded = expand_gcc(args)
    linked = [part for word in expanded for part in expand_gcc(word.split(","))]  # also under -Wl,
    linked += [f"-l{name}" for option, name in pairwise(expanded) if option == "-l"]
    links_torch = any(map(_LINKS_TORCH.fullmatch, linked))
    if "-shared" in expanded and config.private_libstdcxx and not links_torch:
        args = [*args, "-static-libstdc++", "-Wl,--exclude-libs,libstdc++.a"]
    if is_link(expanded):
        # A plain -L would come before gcc's own directories, and might find another libstdc++.
        args = [*args, *(f"-Wl,-L{path},-rpath-link,{path}" for path in config.library_dirs)]
    return args


def names_a_stream(args: list[str]) -> bool:
    """Whether a call names one of its own descriptors as a file, or includes a named pipe."""
    included = (name for option, name in pairwise(args) if option in ("-include", "-imacros"))
    return any(map(DESCRIPTOR.search, args)) or any(Path(name).is_fifo() for name in included)


def is_link(args: list[str]) -> bool:
    """Whether gcc links. With no output named, it may only be answering a question."""
    return "-o" in args and not NOT_LINKING & set(args)


def step_name(args: list[str]) -> str:
    """What the scheduler calls a run of gcc."""
    if "-E" in args:
        return "preprocess"
    return "host" if "-c" in args else "link"


def with_standard(args: list[str], oldest: int) -> list[str]:
    """Raise an older C++ standard, as in -std=c++17 or nvcc's --std c++17."""

    def raised(word: str) -> str:
        match = re.fullmatch(r"((?:--?std=)?(?:c|gnu)\+\+)(1[147])", word)
        if not match:
            return word
        return f"{match[1]}{max(oldest, int(match[2]))}"

    return list(map(raised, args))


def with_moved_dirs(args: list[str], config: WrapperConfig) -> list[str]:
    for native, target in config.moved_dirs.items():
        args = [word.replace(f"{native}/", f"{target}/") for word in args]
    return args


def native_option(args: list[str]) -> str | None:
    """The option that asks for this machine's own processor, unless a later one overrides it."""
    chosen = dict(word.split("=", 1) for word in args if re.match("-m(arch|tune|cpu)=", word))
    return next((f"{name}={cpu}" for name, cpu in chosen.items() if cpu.startswith("native")), None)


def newer_processor(args: list[str], config: WrapperConfig) -> str | None:
    """The -march or -mcpu that counts, if not every processor of the platform meets it."""
    given = (word for name in ("-march=", "-mcpu=") for word in args[::-1] if word.startswith(name))
    option = next(given, None)
    if option in [f"-march={name}" for name in config.baseline_marches]:
        return None
    return option


def package_source(args: list[str]) -> str | None:
    """The file, if this call makes an object of the package and is not a test of the compiler."""
    source = source_of(args)
    output = value_of(args, "-o", "--output-file")
    if source is None or output is None or not {"-c", "-dc", "--compile"} & set(args):
        return None
    if is_compiler_test(args):
        return None
    return str(Path(source).absolute())


def is_compiler_test(args: list[str]) -> bool:
    output = Path(value_of(args, "-o", "--output-file") or "a.out")
    return bool(COMPILER_TEST.search(str(output.absolute())))


def targets_of(args: list[str]) -> list[str]:
    """The machine code and PTX that an nvcc call asks for, such as sm_90 and compute_90."""
    text = re.sub(r"arch=\w+,", "", " ".join(args))
    found = re.findall(r"\b(?:sm|compute)_\d+[af]?(?![\w./])", text)
    return sorted(set(found), key=_order)


def _edited(words: list[str], config: WrapperConfig) -> list[str]:
    kept = with_moved_dirs(_without(words, THREAD_OPTIONS), config)
    kept = [word for word in kept if config.line_info or word not in LINE_INFO_FLAGS]
    if config.gencode:
        kept = _without(kept, "-gencode|--generate-code")
    return _with_shared_ptx(kept, config)


def _has_own_ptx(source: str, config: WrapperConfig) -> bool:
    return any(fnmatchcase(Path(source).name, pattern) for pattern in config.own_ptx)


def _assembled_from_ptx(args: list[str], code_for_gpus: dict[str, list[str]]) -> list[str]:
    """Ask for machine code for each of the GPUs that a file would reach only as PTX."""
    names = targets_of(args)
    short = value_of(args, "-arch", "--gpu-architecture") or ""
    if short.startswith("sm_") and not value_of(args, "-code", "--gpu-code"):
        names.append(short.replace("sm_", "compute_"))  # the short form keeps the PTX too
    added = []
    for gpu, usable in code_for_gpus.items():
        serving = [name for name in names if name in usable]
        if serving and not any(name.startswith("sm_") for name in serving):
            virtual = max(serving, key=_order)
            suffix = virtual.lstrip("compute_0123456789")
            names.append(f"sm_{gpu}{suffix}")
            added.append(f"-gencode=arch={virtual},code={names[-1]}")
    return added


def _order(name: str) -> tuple[int, str]:
    return int(re.sub(r"\D", "", name)), name


def _with_shared_ptx(words: list[str], config: WrapperConfig) -> list[str]:
    for real, virtual in config.ptx_from.items():
        pattern = re.compile(rf"\barch=compute_{real}(?=,code=sm_{real}$)")
        words = [pattern.sub(f"arch=compute_{virtual}", word) for word in words]
    return words


def _seed(args: list[str]) -> int:
    """A seed for nvcc. The object's directory names the Python, so only its base name counts."""
    sources = [bytes(Path(source).absolute()) for source in sources_of(args)]
    output = Path(value_of(args, "-o", "--output-file") or "").name
    return zlib.crc32(b"\0".join([*sources, bytes(Path(output))]))


def _without(args: list[str], option: str) -> list[str]:
    """Drop an option with its value, whether that is joined to it or follows it."""
    return [
        word
        for before, word in zip(["", *args], args, strict=False)
        if not re.fullmatch(rf"({option})(=.*)?", word.strip('"'))
        and not (re.fullmatch(option, before) and not before[-1].isdigit())
    ]


def option_name(word: str) -> str:
    return word.lstrip("-").partition("=")[0]


def _with_fixed_includes(args: list[str], config: WrapperConfig) -> list[str]:
    """Keep the Python's version out of header paths, which end up in the preprocessed source."""
    for varying, fixed in config.fixed_dirs.items():
        pattern = re.compile(rf"^(-I|-isystem=?)?{re.escape(varying)}(?=/|$)")
        args = [pattern.sub(r"\g<1>" + fixed.replace("\\", r"\\"), word) for word in args]
    return args
