"""Reading a gcc command line as a step whose result is an object file.

The real preprocessor runs on every call, so the key never has to guess which header a name finds.
Its output shows every lookup, found or not, and names every file that was read.
"""

import hashlib
import os
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from .flags import DESCRIPTOR
from .protocol import Files

# Options that make gcc read only sources and write only the object. A call with any other, such
# as -fprofile-use or -specs, runs uncached.
_FEATURES = (
    "PIC|pic|PIE|pie|wrapv|exceptions|rtti|permissive|openmp|openmp-simd|common|builtin|plt"
    "|strict-aliasing|strict-overflow|(un)?signed-char|sized-deallocation|aligned-new|coroutines"
    "|concepts|char8_t|visibility-inlines-hidden|(function|data)-sections|omit-frame-pointer"
    "|stack-protector(-strong|-all)?|stack-clash-protection|(asynchronous-)?unwind-tables"
    "|fast-math|math-errno|trapping-math|finite-math-only|unroll-loops|inline-functions"
    "|tree-vectorize|semantic-interposition|diagnostics-color|cf-protection"
)
_SETTINGS = (
    "visibility|abi-version|random-seed|(file|debug|macro)-prefix-map|fp-contract|tls-model"
    "|template-depth|template-backtrace-limit|constexpr-[a-z-]+|max-errors|message-length"
    "|diagnostics-color|cf-protection|aligned-new"
)
_PURE = re.compile(
    r"-c|-w|-pipe|-pthread|-shared|-pedantic(-errors)?|-ansi|-nostdinc(\+\+)?|-std=.+|-O\w*"
    r"|-g(gdb)?[0-3]?|-gdwarf(-\d)?|-m[\w=.,+-]+|-[IDULl].+|-i(system|quote|dirafter).+"
    r"|-W[\w+=-]+|-Wl,.*|-Wp,-[DU][^,]+|-Wa,--noexecstack|--param=.+"
    rf"|-fno-[\w=,+-]+|-f({_FEATURES})|-f({_SETTINGS})=.+",
    re.S,
)
_PURE_WITH_VALUE = re.compile(r"-[IDULl]|-i(system|quote|dirafter|nclude|macros)|--param")
_LANGUAGES = ("c", "c++")
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")
# The step sees no other variable, so no other can change its result.
_KEYED_VARIABLES = re.compile(r"LANG|LC_\w+|TZ|SOURCE_DATE_EPOCH|GCC_\w+")
_SHOWN_BY_PREPROCESSING = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "PWD", "TMPDIR")
# With one of these, gcc runs other programs or writes other files.
_UNCACHED_VARIABLES = {
    *("COMPILER_PATH", "GCC_EXEC_PREFIX", "GCC_COMPARE_DEBUG"),
    *("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES"),
}
_ENTERED_FILE = re.compile(rb'\n# \d+ "([^<].*)" 1\b')
_NVCC_SCRATCH = r"[^\"/]*\.(?:cudafe1\.cpp|cudafe1\.stub\.c|fatbin\.c)"


@dataclass(frozen=True)
class HostCall:
    """A call that compiles one C or C++ file into one object."""

    tool: str
    options: list[str]
    dependency_options: list[str]
    source: str
    output: str

    @property
    def environment(self) -> dict[str, str]:
        shown = {name: os.environ[name] for name in _SHOWN_BY_PREPROCESSING if name in os.environ}
        return shown | _keyed_variables()

    @property
    def has_debug_information(self) -> bool:
        return any(re.match(r"-g(?!0)", option) for option in self.options)

    @property
    def is_from_nvcc(self) -> bool:
        """Whether nvcc generated the source, in a directory whose name is not in the object."""
        is_generated = re.fullmatch(_NVCC_SCRATCH, Path(self.source).name)
        return bool(is_generated) and not self.has_debug_information

    @property
    def dependency_file(self) -> str | None:
        if not {"-MD", "-MMD"} & set(self.dependency_options):
            return None
        name = str(Path(self.output).with_suffix(".d"))
        for option, following in pairwise([*self.dependency_options, ""]):
            if option.startswith("-MF"):
                name = option.removeprefix("-MF") or following
        return name

    @property
    def outputs(self) -> list[str]:
        return [self.output, *filter(None, [self.dependency_file])]

    @property
    def command(self) -> list[str]:
        return [self.tool, *self.options, *self.dependency_options, self.source, "-o", self.output]

    @property
    def preprocess_command(self) -> list[str]:
        """The preprocessor's call. It also writes the dependency file, which is never cached."""
        listing = list(self.dependency_options)
        if self.dependency_file:
            if not any(word.startswith("-MF") for word in listing):
                listing += ["-MF", self.dependency_file]
            if not any(word.startswith(("-MT", "-MQ")) for word in listing):
                listing += ["-MQ", self.output]
        return [self.tool, *self.options, *listing, "-E", "-fpch-preprocess", self.source]


@dataclass(frozen=True)
class HostStep:
    call: HostCall
    preprocessed_digest: str
    files: list[str]
    """The source and its headers. The preprocessor's output lacks their columns."""
    assembler_list: Path
    """Where the assembler names the files that it read."""
    headers: tuple[str, ...] = ()
    """Those that it takes precompiled, if that leaves its code as it is."""
    precompiled: Path | None = None

    @property
    def command(self) -> list[str]:
        call = self.call
        if self.precompiled:  # the list of dependencies would now name it, so the first one stays
            options = ["-include", str(self.precompiled), *call.options]
            call = replace(call, options=options, dependency_options=[])
        return [*call.command, "-Xassembler", f"--MD={self.assembler_list}"]

    def identity(self) -> dict[str, object]:
        call = self.call
        if call.is_from_nvcc:
            source = Path(call.source).name
        else:
            source = call.source
        folder = None
        if call.has_debug_information:
            folder = [str(Path.cwd()), os.environ.get("PWD"), call.output]
        return {
            "arguments": [Path(call.tool).name, *call.options, source],
            "preprocessed": self.preprocessed_digest,
            "inputs": [_digest(Path(name).read_bytes(), call) for name in self.files],
            "environment": _keyed_variables(),
            "folder": folder,
            **({"precompiled": self.headers} if self.headers else {}),
        }

    def collect(self) -> Files | None:
        """Read the object, unless the assembler read a file of its own, as with `.incbin`."""
        listed = self.assembler_list.read_bytes().partition(b": ")[2].replace(b"\\\n", b" ")
        read = {Path(os.fsdecode(name)) for name in listed.split()}
        # It lists the source by its base name, and the compiler's output in the scratch directory.
        others = read - {Path(Path(self.call.source).name)}
        is_piped = "-pipe" in self.call.options
        if len(others) != (0 if is_piped else 1):
            return None
        return {"-o": Path(self.call.output).read_bytes()}

    def restore(self, files: Files) -> None:
        output = Path(self.call.output)
        output.unlink(missing_ok=True)  # as the assembler does, so that a hard link is not changed
        output.write_bytes(files["-o"])


def parse_host_call(tool: str, args: list[str]) -> HostCall | None:
    """Return None unless every argument is known to read and write nothing but what is keyed."""
    options: list[str] = []
    dependency_options: list[str] = []
    sources: list[str] = []
    outputs: list[str] = []
    words = iter(args)
    for word in words:
        if word == "-o":
            outputs.append(next(words, ""))
        elif word in ("-MF", "-MT", "-MQ"):
            dependency_options += [word, next(words, "")]
        elif re.fullmatch(r"-MM?D|-MP|-M[FTQ].+", word):
            dependency_options.append(word)
        elif word == "-x" and not sources and (language := next(words, "")) in _LANGUAGES:
            options += [word, language]
        elif _PURE_WITH_VALUE.fullmatch(word):
            options += [word, next(words, "")]
        elif word == "-B" and _has_only_a_linker(directory := next(words, "")):
            options += [word, directory]
        elif _PURE.fullmatch(word):
            options.append(word)
        elif not word.startswith(("-", "@")):
            sources.append(word)
        else:
            return None
    if "-c" not in options or len(sources) != 1 or _UNCACHED_VARIABLES & os.environ.keys():
        return None
    source = Path(sources[0])
    output = outputs[0] if outputs else source.with_suffix(".o").name
    is_c = "-x" in options or source.suffix in _SOURCE_SUFFIXES
    if len(outputs) > 1 or not (is_c and source.is_file() and is_plain_output(Path(output))):
        return None
    return HostCall(tool, options, dependency_options, sources[0], output)


def host_step(call: HostCall, preprocessed: bytes, assembler_list: Path) -> HostStep | None:
    """Make the step, unless gcc would read a precompiled header or a file with no name."""
    files = list(dict.fromkeys([call.source, *entered_files(preprocessed)]))
    if b"#pragma GCC pch_preprocess" in preprocessed or any(map(DESCRIPTOR.search, files)):
        return None
    if not all(Path(name).is_file() for name in files):
        return None
    # The assembler lists the source by its base name, which would hide an `.incbin` of that name.
    namesake = Path(Path(call.source).name)
    if namesake.is_file() and not namesake.samefile(call.source):
        files.append(namesake.name)
    return HostStep(call, _digest(preprocessed, call), files, assembler_list)


def entered_files(preprocessed: bytes) -> list[str]:
    return list(map(os.fsdecode, _ENTERED_FILE.findall(preprocessed)))


def _has_only_a_linker(directory: str) -> bool:
    """Whether it is like the `compiler_compat` that conda's Pythons add to every call."""
    path = Path(directory)
    # gcc takes a name that is no directory for the start of a program's name.
    files = path.iterdir() if path.is_dir() else path.parent.glob(f"{path.name}*")
    return {file.name for file in files} <= {"ld", "README"}


def is_plain_output(path: Path) -> bool:
    """The assembler has rules of its own for a link or a device."""
    if path.is_symlink() or not path.parent.is_dir():
        return False
    return path.is_file() or not path.exists()


def _keyed_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _KEYED_VARIABLES.fullmatch(name)}


def _digest(text: bytes, call: HostCall) -> str:
    directory = call.source.removesuffix(Path(call.source).name)
    if call.is_from_nvcc and os.fsencode(directory) in text:
        marker = rf'(\n#(?:line)? \d+ "){re.escape(directory)}(?={_NVCC_SCRATCH}")'
        text = re.sub(os.fsencode(marker), rb"\1", b"\n" + text)[1:]
    return hashlib.sha256(text).hexdigest()
