"""What kind of line a line of a log is, whatever it reports."""

import re
from enum import IntEnum
from itertools import islice

from cuwheels.check.logs.lines import Line


class Shape(IntEnum):
    """The most telling first."""

    COMPILER = 1
    EXCEPTION = 2
    ERROR = 3
    WRAPPER = 4
    """It only says that something else has failed."""
    SUSPECT = 5
    """It speaks of a failure, in no form that is known here."""


HINTS = (
    *("error", "fatal", "failed", "failure", "exception", "traceback", "assertion", "panic"),
    *("undefined ref", "undefined sym", "cannot ", "could not", "can't ", "couldn't", "unable to"),
    *(
        "not found",
        "not recognized",
        "no solution",
        "unsatisfiable",
        "no such file",
        "denied",
        '", line ',
    ),
    *("segmentation", "aborted", "core dumped", "illegal instr", "terminate called"),
    *("exit code", "exit status", "exited with", "non-zero", "incompatible with"),
    *("disabled", "not available", "unavailable", "falling back", "fall back", "not installed"),
    *("be installed", "please install", "no module", "not compiled", "not supported", "not built"),
)
_SHAPES = {
    Shape.WRAPPER: r"""(?x)
        ^(subprocess\.)?CalledProcessError | ChildFailedError | subprocess-exited | ^collect2
        | ^(error:\ )+(ld\ returned|command\ |metadata-generation|legacy-install|failed-wheel)
        | :\ error:\ (ld\ returned|linker\ command) | ^(ninja|g?make(\[\d+\])?):\  | ^FAILED:
        | ^(ERROR:?\ )+(Failed\ (building|to\ build)|Could\ not\ build|Command\ errored|Backend)
        | ^(error:\ )?Failed\ to\ (build|prepare) | did\ not\ run\ successfully
        | ^ERROR:\ failed\ to\ solve
        | Error\ (compiling\ objects|building\ extension) | Ninja\ build\ failed
        | Error:\ Failed\ to\ import\ [\w.]+\ because | BackendCompilerFailed:.*raised:$
        | Engine\ (core\ initialization|process)\ failed | WorkerProc\ (initialization|hit)
        | InstallationError | EngineDeadError
        | EngineCore\ (failed|encountered) | ^Exception\ ignored
        | ^(error:\ )?No\ solution\ found | ^\d+\ (catastrophic\ )?errors?\ (detected|generated)""",
    Shape.COMPILER: r"""(?x)
        [\w)]\ ?:\ (fatal\ |catastrophic\ |Command\ line\ )?error(\ \#[\w-]+|\ [A-Z]+\d+)?\s*:\ 
        | ^(nvcc|ptxas|nvlink|fatbinary)\b.*\ (fatal|error)\s+:\ 
        | undefined\ reference\ to | ld:\ cannot\ find | ^CMake\ Error""",  # noqa: W291
    Shape.EXCEPTION: r"""(?x)
        (^|[\s\]|)>:"'`])([a-z_][\w.]*\.)?([A-Z]\w*)(Error|Exception)(:\ |:$) | ^Exception:
        | ^[\w.]*[a-z](Error|Exception)$ | ^what\(\): | Exception\ Message:""",
    Shape.ERROR: r"""(?x)
        ^(?i:(fatal\ |catastrophic\ )?error)\b(?![-_./]) | ^fatal:\ (?!not\ a\ git|No\ names)
        | ^Because\ .*unsatisf | ^CUDA\ (kernel\ )?(error|failure) | Segmentation\ fault
        | core\ dumped | ^Aborted | Illegal\ instruction | [Ff]atal\ (Python\ error|exception)
        | Assertion\ .*\ failed | ^!!!\ Exception | :\ (command\ )?not\ found$
        | is\ not\ recognized\ as""",
}
_COMPILED = {shape: re.compile(pattern) for shape, pattern in _SHAPES.items()}
# An exception's message may quote a compiler, so its start decides.
_STARTS_AS_EXCEPTION = re.compile(r"[\w.]*(Error|Exception): ")
_WARNING = re.compile(r"(?i)(^|: |\[)\w*warn(ing)?\b[^:]{0,20}:|^(CMake )?WARN(ING)?\b")
# Source code that a traceback, a notebook or a compiler quotes.
_QUOTED = re.compile(
    r"""(raise|assert|except|print|(warnings\.)?warn)\b|#\s*(error|include)"""
    r"|-+> ?\d+ |\d+ *[|│]|\d+  |\d+ (raise|assert|except|if|def|#)"
)
_STATEMENT = re.compile(r"(raise|assert|print|(warnings\.)?warn)\b")
_FAILURE = re.compile(
    r"(?i)(?<![-\w/\\.'\"`=:<])(?<!no )(?<!\b0 )(error|fatal|failed|failure|exception|panic(ked)?"
    r"|exit(ed with)? (code|status):? -?[1-9]\d*|non-zero exit|is incompatible with"
    r"|traceback|undefined symbol|permission denied|no such file|terminate called"
    r"|(cannot|can't|could not|couldn't|unable to) (load|import|open|compile|build|find|locate))"
    r"(?![-\w/\\(=>]|\.\w)"
)
# What builds that succeed also print.
_HARMLESS = re.compile(
    r"-- |fatal: (not a git|No names)|listing git files|\[\d+/\d+\] |\[ *\d+%\] |\S+: note: "
    r"|(copying|adding|creating|Collecting|Requirement already|Downloading|Using cached) "
)
_KERNELS = re.compile(
    r"(?i)cuda|gpu|kernel|\bextension|triton|flash|xformers|sageatt|apex|\bops\b|\b_C\b|\.so\b"
)
_GIVES_UP = re.compile(
    r"(?i)disabled|(not |un)available|not installed|fall(ing)? back|failed to (load|import|find)"
    r"|(cannot|can't|could not|couldn't|unable to) (load|import|find|use)"
    r"|must be installed|please install|no module|not (compiled|built) with|not supported"
)
_CLASS_AND_MESSAGE = re.compile(r"([a-z_]\w*\.)*[A-Z]+[a-z]\w*: |([a-z_]\w*\.)*([A-Z][a-z]+){2,}$")
_MOST_FRAME_LINES = 400


def is_quoted(line: Line) -> bool:
    if line.text.startswith(('"', "'", 'f"', "f'")):  # a later line of such a statement
        return any(_STATEMENT.match(text) for text in islice(line.preceding(), 4))
    return bool(_QUOTED.match(line.text))


def is_source(line: Line) -> bool:
    """Whether it is the code under a traceback's frame."""
    if _CLASS_AND_MESSAGE.match(line.text) or _COMPILED[Shape.ERROR].match(line.text):
        return False
    return bool(re.match(r'File "(?!<)', next(line.preceding(), "")))


def is_warning(line: Line) -> bool:
    warning = _WARNING.search(line.text)
    if warning:
        return "error" not in line.text[: warning.start()].lower()
    return line.has_warning_level


def shape_of(line: Line) -> Shape | None:
    text = line.text
    if is_warning(line):
        if (_GIVES_UP.search(text) and _KERNELS.search(text)) or "Traceback" in text:
            return Shape.SUSPECT
        if not _STARTS_AS_EXCEPTION.match(text):
            return None
        return Shape.SUSPECT
    shape = _error_shape(text)
    if shape:
        return shape
    if line.has_error_level and not text.startswith(("File ", "Traceback")):
        return Shape.SUSPECT
    gives_up = _GIVES_UP.search(text) and _KERNELS.search(text)
    is_suspect = gives_up or _FAILURE.search(text) or text.startswith('File "')
    if is_suspect and not _HARMLESS.match(text):
        return Shape.SUSPECT
    return None


def message_of(line: Line) -> str:
    """The line, with the rest of its message if that was wrapped or begins on the next line."""
    is_cmake = line.text.startswith("CMake Error")
    parts = [line.text]
    for text in islice(line.following(), 16 if is_cmake else 4):
        if text.startswith(("Call Stack", "-- ", 'File "', "Traceback", "[end of", "note: ")):
            break
        if not (is_cmake or parts[-1].endswith(":")) and _error_shape(text):
            break
        if text:
            parts.append(text)
        elif not (is_cmake or parts[-1].endswith(":")):
            break
    return " ".join(parts)


def exception_under(traceback: Line) -> tuple[int, str] | None:
    """The number and text of a traceback's last line, whatever the exception's class is called."""
    for offset, text in enumerate(islice(traceback.following(), _MOST_FRAME_LINES), start=1):
        if _CLASS_AND_MESSAGE.match(text):
            if _error_shape(text):
                return None
            return (traceback.number + offset, text)
    return None


def _error_shape(text: str) -> Shape | None:
    shape = next((shape for shape, pattern in _COMPILED.items() if pattern.search(text)), None)
    is_exception = shape == Shape.COMPILER and _STARTS_AS_EXCEPTION.match(text)
    return Shape.EXCEPTION if is_exception else shape
