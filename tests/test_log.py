import pytest

from cuwheels.diagnose.log import first_error

NOISE = """\
[1/3] nvcc -Werror cross-execution-space-call --display_error_number -c k.cu
k.cu(3): warning #177-D: variable "error" was declared but never referenced
FAILED: [code=1] k.o
"""
ECHOES = """
collect2: error: ld returned 1 exit status
subprocess.CalledProcessError: Command '['ninja', '-v']' returned non-zero exit status 1.
RuntimeError: Error compiling objects for extension
ERROR Backend subprocess exited when trying to invoke build_wheel
"""


@pytest.mark.parametrize(
    "line",
    [
        'k.cu(5): error: identifier "x" is undefined',
        "k.cu:1:10: fatal error: cutlass/cutlass.h: No such file or directory",
        "nvcc fatal   : Unsupported gpu architecture 'compute_70'",
        "nvcc error   : 'ptxas' died due to signal 11 (Invalid memory reference)",
        "/bin/ld: cannot find -lcudart: No such file or directory",
        "cuwheels: error: out of memory: cicc on k.cu was killed at 5.0 GiB",
    ],
)
def test_the_cause_is_found_among_warnings_and_echoes(tmp_path, line):
    (tmp_path / "log").write_text(NOISE + line + ECHOES)
    assert first_error(tmp_path / "log") == line


def test_an_earlier_commands_output_is_passed_over(tmp_path):
    earlier = "a.c:1: error: old\n"
    (tmp_path / "log").write_text(earlier + "ImportError: new\n")
    assert first_error(tmp_path / "log", len(earlier)) == "ImportError: new"
