"""`explain`, on logs of failures that take a GPU, a service or hours to cause for real."""

import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.commands import cuwheels, in_process

from cuwheels.check.logs.explain import explain_log, first_error
from cuwheels.check.logs.lines import BLOCK

NOISE = """\
  error: subprocess-exited-with-error
  UserWarning: The detected CUDA version (13.3) has a minor version mismatch with the version
[1/3] nvcc -Werror cross-execution-space-call --display_error_number -c k.cu
k.cu(3): warning #177-D: variable "error" was declared but never referenced
    raise RuntimeError("no kernel image is available")
FAILED: [code=1] k.o
"""
ECHOES = """
collect2: error: ld returned 1 exit status
subprocess.CalledProcessError: Command '['ninja', '-v']' returned non-zero exit status 1.
RuntimeError: Error compiling objects for extension
ERROR Backend subprocess exited when trying to invoke build_wheel
"""
ARCH = "nvcc fatal   : Unsupported gpu architecture 'compute_70'"


def found(content):
    return explain_log(io.BytesIO(content if isinstance(content, bytes) else content.encode()))


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ('k.cu(5): error: identifier "x" is undefined', "unknown-error"),
        ("RuntimeError: CUDA error: no kernel image is available for execution", "no-kernel-image"),
        (
            "RuntimeError: The NVIDIA driver on your system is too old (found 12020)",
            "driver-too-old",
        ),
        ("CUDA error: the provided PTX was compiled with an unsupported toolchain.", "ptx-too-new"),
        ("The job has exceeded the maximum execution time of 6h0m0s", "timeout"),
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 9 DUE TO TIME LIMIT ***", "timeout"),
        ("ImportError: Requires Flash-Attention version >=2.7.1 but got 2.6.", "version-conflict"),
        ("RuntimeError: operator torchvision::nms does not exist", "torch-abi"),
        ("nvcc error   : 'ptxas' died due to signal 11 (Invalid memory)", "compiler-crash"),
        ("Segmentation fault (core dumped)", "compiler-crash"),
        ("nvcc error   : 'cicc' died due to signal 9 (Kill signal)", "out-of-memory"),
        ("cuwheels: error: out of memory: cicc on k.cu was killed at 5.0 GiB", "out-of-memory"),
        ('m.h(79): error: exception specification is incompatible with "cospi"', "host-compiler"),
        ("HTTP 422: size must be less than 2147483648", "too-large"),
    ],
)
def test_the_cause_is_found_among_warnings_and_echoes(line, code):
    (first,) = found(NOISE + line + ECHOES)
    assert first.line == 7
    assert first.text == line
    assert first.finding.code == code


def test_a_crash_outside_a_build_is_not_blamed_on_a_compiler():
    assert found("Segmentation fault (core dumped)")[0].finding.code == "unknown-error"


def test_a_known_warning_is_named_and_is_no_failure(tmp_path):
    (tmp_path / "log").write_text("Guessing wheel URL:  https://example.invalid/a.whl\nDone\n")
    result = in_process("explain", tmp_path / "log", "--json")
    (finding,) = result.json["findings"]
    assert result.code == 0
    assert finding["code"] == "not-from-source"
    assert finding["severity"] == "warning"


@pytest.mark.parametrize(
    ("log", "line"),
    [
        (
            'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nKeyboardInterrupt',
            4,
        ),
        ('Traceback (most recent call last):\n  File "a.py", line 1\n    f()\na.b.TooBig: no', 4),
        ('  File "a.py", line 1, in <module>\n    raise RuntimeError("x")', 1),
        ("any shape of prefix >> ValueError: odd", 1),
        ("C:\\a\\k.h(270): error C2975: argumento no válido\nninja: build stopped.", 1),
        ("k.obj : error LNK2001: unresolved external symbol f", 1),
        ("Error invalid configuration argument at line 1 in file ops.cu", 1),
        ("ERROR 01-01 00:00:00 [core.py:1] the worker failed", 1),
        ("terminate called after throwing an instance of 'c10::Error'", 1),
        ("Bus error (core dumped)", 1),
        ("'make' is not recognized as an internal or external command,", 1),
        ('{"level": "info",\n "message": "ValueError: odd"}', 2),
        ('  File "a.py", line 1 in f\nSegmentation fault', 2),
        ("Process finished with exit code -1073741819 (0xC0000005)", 1),
        ("WARNING 01-01 00:00:00 [a.py:1] Custom CUDA kernels are not available.", 1),
        ("Warning: no fused kernels, please install them for speed", 1),
        ("The CUDA extension must be installed first.", 1),
        ("Could not load the extension, so the slow path is used", 1),
        ("KeyError: 1\nDuring handling of the above exception, another:\nValueError: odd", 3),
        ("KeyError: 1\nThe above exception was the direct cause of this:\nValueError: odd", 1),
    ],
)
def test_a_failure_that_is_not_known_is_quoted_and_never_called_clean(log, line, tmp_path):
    (tmp_path / "log").write_text(log)
    result = in_process("explain", tmp_path / "log", "--json")
    assert result.code == 1
    assert [(f["code"], f["line"]) for f in result.json["findings"]] == [("unknown-error", line)]


def test_a_build_that_succeeded_is_called_clean():
    log = """\
Requirement already satisfied: exceptiongroup in /opt/env
fatal: not a git repository (or any of the parent directories): .git
-- Performing Test CMAKE_HAVE_LIBC_PTHREAD - Failed
copying a/error.py -> build/lib
nvcc warning : incompatible redefinition for option 'compiler-bindir'
k.cu(3): warning #177-D: variable "error" was declared but never referenced
Successfully installed a-1
"""
    assert found(log) == []


def test_a_known_problem_does_not_hide_another_that_it_cannot_explain():
    warning = "a.py:1: UserWarning: image.so: undefined symbol: _ZN3c104warnEv\n"
    assert [(each.finding.code, each.finding.severity) for each in found(warning)] == [
        ("torch-abi", "error")
    ]
    assert [(f.finding.code, f.finding.severity) for f in found(warning + "ValueError: odd")] == [
        ("unknown-error", "error"),
        ("torch-abi", "warning"),
    ]
    survived = "ModuleNotFoundError: No module named 'plugin'\nValueError: odd"
    assert [each.finding.code for each in found(survived)] == ["missing-module", "unknown-error"]


@pytest.mark.parametrize(
    ("package", "error", "first"),
    [
        ("xformers", "ImportError: DLL load failed while importing _C", "cpu-only"),
        ("xformers", "ValueError: odd", "cpu-only"),
        ("xformers", "RuntimeError: CUDA out of memory.", "gpu-memory"),
        ("gradio", "ValueError: odd", "unknown-error"),
    ],
)
def test_a_warning_comes_first_if_it_explains_a_vague_error_in_its_package(package, error, first):
    log = f"""\
WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions. xFormers was built for:
    PyTorch 2.8.0+cu128 with CUDA 1208 (you have 2.8.0+cpu)
Traceback (most recent call last):
  File "/opt/env/site-packages/{package}/ops.py", line 1, in <module>
    load()
{error}
"""
    finding = found(log)[0].finding
    assert finding.code == first
    assert finding.severity == "error"


@pytest.mark.parametrize(
    ("directory", "says"),
    [
        ("/opt/app/", "--gpus all"),
        ("/mnt/c/Users/me/", "--gpus all"),
        ("/Users/me/", "A Mac has no CUDA"),
        ("C:\\app\\", "PyPI's torch for Windows"),
        ("C:\\app\\python_embeded\\", "python.exe -m pip"),
    ],
)
def test_the_fix_is_for_the_system_that_the_log_is_from(directory, says):
    log = f'File "{directory}a.py", line 1\n  f()\nRuntimeError: No CUDA GPUs are available'
    assert says in found(log)[0].finding.fix


@pytest.mark.parametrize(
    "clue", ["torch.__version__ = 2.4.1+cu118", "torch.__version__ = 2.9.1", "C:\\app\\setup.py"]
)
def test_no_build_is_suggested_that_would_be_refused(clue):
    log = "Collecting xformers\nOSError: CUDA_HOME environment variable is not set.\n"
    assert "cuwheels build xformers" in found(f"{log}torch.__version__ = 2.12.0")[0].finding.fix
    assert "cuwheels" not in found(log + clue)[0].finding.fix


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines()).encode()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").replace(" gpu", "\xa0gpu").encode(),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.replace(" 'c", " \u2018c").replace("0'", "0\u2019").encode(),
        lambda text: text.replace(" 'c", " \u2018c").replace("0'", "0\u2019").encode("cp1252"),
        each_line(lambda line: line.replace("gpu", "\x1b[01;31m\x1b[Kgpu\x1b[m")),
        each_line(lambda line: f"2026-12-01T10:00:00.1234567Z {line}"),
        each_line(lambda line: f"build\tRun it\t2026-12-01T10:00:00.1Z #12 34.5   {line}"),
        each_line(lambda line: f"10%\r  │ {line}"),
    ],
)
@pytest.mark.parametrize("block", [BLOCK, 256])
def test_a_log_reads_the_same_however_it_was_saved(saved, block, monkeypatch):
    monkeypatch.setattr("cuwheels.check.logs.lines.BLOCK", block)
    (first,) = found(saved(NOISE + ARCH + ECHOES))
    assert first.line == 7
    assert first.text == ARCH
    assert "was removed" in first.finding.message


@example(ARCH.encode())
@given(st.binary() | st.text().map(lambda text: f"error:{text}".encode()))
def test_any_bytes_can_be_read(content):
    """Most give no finding, and then what counts is that nothing is raised."""
    assert [each for each in found(content) if not 1 <= each.line <= len(content)] == []


def test_standard_input_and_a_missing_file():
    result = cuwheels("explain", input=NOISE + ARCH + ECHOES)
    assert result.code == 1
    assert result.stdout.splitlines()[0] == f"Line 7: {ARCH}"
    assert in_process("explain", "no.log").code == 2


def test_an_earlier_commands_output_is_passed_over(tmp_path):
    earlier = "a.c:1: error: old\n"
    (tmp_path / "log").write_text(earlier + "ImportError: new\n")
    assert first_error(tmp_path / "log", len(earlier), 1).text == "ImportError: new"


@pytest.mark.parametrize(
    ("package", "command"),
    [
        ("vllm", "`pip install --force-reinstall vllm`"),
        ("flash_attn", "`FLASH_ATTENTION_FORCE_BUILD=TRUE pip install"),
        ("gsplat", "--no-binary gsplat --no-build-isolation gsplat`"),
        ("pytorch3d", "--no-cache-dir --no-build-isolation git+https://"),
    ],
)
def test_the_command_for_a_package_of_another_torch_really_replaces_it(package, command):
    library = f"/env/lib/python3.11/site-packages/{package}/_C.so"
    (first,) = found(f"ImportError: {library}: undefined symbol: _ZN3c104cuda9SetDeviceEi".encode())
    assert command in first.finding.fix


def test_an_annotated_constant_in_a_traceback_is_no_exception():
    frame = 'Traceback (most recent call last):\n  File "a.py", line 1\n    SOME_DIR: Path = f()\n'
    assert [each.line for each in found(f"{frame}OSError: gone\n".encode())] == [4]
