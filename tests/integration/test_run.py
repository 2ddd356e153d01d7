"""`cuwheels run`, with this machine's own compilers and with a stack's."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from itertools import product
from pathlib import Path

import pytest
from support.commands import command_line, cuwheels, wait_until
from support.trees import write_files

from cuwheels.build.prepare import shell_toolchain
from cuwheels.cache import Cache
from cuwheels.compiler.wrapper.direct_mode import SETTLING_NANOSECONDS
from cuwheels.context import Context
from cuwheels.envs.toolchain import Installer
from cuwheels.plan.catalog import DEFAULT_STACK, load_stack

OWN_TOOLKIT = Path("/usr/local/cuda")
SOURCES = {
    "kernel.cu": '#include "size.h"\n__global__ void fill(int *out) { *out = SIZE; }\n'
    "void launch(int *out) { fill<<<1, 1>>>(out); }\n",
    "host.cpp": '#include "size.h"\nextern "C" int size() { return SIZE; }\n',
    "include/size.h": "#define SIZE 1\n",
}
NVCC = "nvcc -c kernel.cu -Ifirst -Iinclude -arch=sm_90 -MD -MF kernel.d -o kernel.o"
GCC = "g++ -c host.cpp -Ifirst -Iinclude -MD -o host.o"
CMAKE = """cmake_minimum_required(VERSION 3.20)
project(tiny CXX CUDA)
add_library(tiny STATIC kernel.cu host.cpp)
target_include_directories(tiny PRIVATE include)
"""
SETUP = """from pathlib import Path
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
headers = [Path("include").absolute()]
extension = CUDAExtension("tiny", ["kernel.cu", "host.cpp"], include_dirs=headers)
setup(name="tiny", py_modules=[], ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""
LOAD = """import ctypes, os
from torch.utils.cpp_extension import load
os.makedirs("build", exist_ok=True)
load("tiny", ["kernel.cu", "host.cpp"], extra_include_paths=["include"], build_directory="build",
     is_python_module=False)
assert ctypes.CDLL("build/tiny.so").size() == 1
"""
# By build system: its files, and the command that builds them.
SYSTEMS = {
    "make": (
        {"Makefile": f"all:\n\tmkdir -p build\n\t$(CUDA_HOME)/bin/{NVCC}\n\t{GCC}\n\tmv *.o build"},
        "make",
    ),
    "cmake": ({"CMakeLists.txt": CMAKE}, "cmake -B build . && cmake --build build"),
    "setuptools": ({"setup.py": SETUP}, "python setup.py build_ext"),
    "load": ({"load.py": LOAD}, "python load.py"),
}
QUICK_CASES = [("make", "own"), ("cmake", "stack")]


class Checkout:
    def __init__(self, directory, env):
        self.directory = directory
        self.env = env

    def write(self, files):
        write_files(self.directory, files)

    def settle(self):
        time.sleep(SETTLING_NANOSECONDS / 1e9 + 0.05)

    def plain(self, script):
        env = os.environ | self.env
        subprocess.run(["sh", "-ec", script], cwd=self.directory, env=env, check=True)
        return self.objects()

    def run(self, script, *options, code=0):
        command = ["run", *options, "--", "sh", "-ec", script]
        self.result = cuwheels(*command, env=self.env, cwd=self.directory)
        assert self.result.code == code, self.result.stdout + self.result.stderr
        return self.objects()

    def objects(self):
        """Without the one symbol in which two runs of plain nvcc differ: a scratch file's name."""
        found = {}
        for path in self.directory.rglob("*.o"):
            if re.match("kernel|host", path.name):
                copy = self.directory.with_name("stripped")
                subprocess.run(["objcopy", "-wN", "*.cudafe1.cpp", path, copy], check=True)
                found[path.name] = copy.read_bytes()
        return found

    def count(self, words):
        found = re.search(rf"{words}: (\d+)", self.result.stderr)
        return int(found[1]) if found else 0

    @property
    def whole(self):
        return self.count("files reused whole")


@pytest.fixture(scope="module")
def toolchains():
    """The stack's are copies: other tests link to its files, which looks like a change."""
    shared_cuda, shared_compilers = shell_toolchain(load_stack(DEFAULT_STACK), Context())
    with tempfile.TemporaryDirectory(dir=Cache.default().directory("tmp")) as directory:
        cuda = Path(directory, "cuda")
        shutil.copytree(shared_cuda, cuda, symlinks=True, ignore=shutil.ignore_patterns("lib"))
        (cuda / "lib").symlink_to(shared_cuda / "lib")
        tools = Path(directory, "tools")
        shutil.copytree((shared_compilers / "gcc").readlink().parents[1], tools, symlinks=True)
        compilers = Path(directory, "compilers")
        compilers.mkdir()
        for link in shared_compilers.glob("[!.]*"):
            (compilers / link.name).symlink_to(tools / "bin" / link.readlink().name)
        stacks = {"CUDA_HOME": cuda, "CXX": compilers / "g++", "PATH": f"{cuda}/bin:{compilers}"}
        yield {"stack": stacks, "own": {"CUDA_HOME": OWN_TOOLKIT, "PATH": f"{OWN_TOOLKIT}/bin"}}


@pytest.fixture(scope="module")
def torch_prefix(tiny):
    installer = Installer(tiny.ctx, lambda role, host: Path("/cuwheels", role))
    return installer.python(tiny.locks().environment("build"))


@pytest.fixture
def checkout(request, toolchains, tmp_path):
    name = getattr(request, "param", "stack")
    if name == "own" and not (OWN_TOOLKIT / "bin/nvcc").exists():
        pytest.skip("this machine has no toolkit of its own")
    env = {key: str(value) for key, value in toolchains[name].items()}
    env["PATH"] += ":/usr/bin:/bin"
    cache = Cache(tmp_path / "cache")
    (cache.directory("") / "installed").symlink_to(Cache.default().directory("installed"))
    env |= {"CUWHEELS_CACHE": str(cache.root), "TORCH_CUDA_ARCH_LIST": "9.0", "CUDAARCHS": "90"}
    checkout = Checkout(tmp_path / "checkout", env)
    checkout.write(SOURCES)
    return checkout


@pytest.mark.parametrize(
    ("system", "checkout"),
    [
        pytest.param(*case, marks=() if case in QUICK_CASES else pytest.mark.slow)
        for case in product(SYSTEMS, ["own", "stack"])
    ],
    indirect=["checkout"],
)
def test_a_build_system_gives_the_objects_of_a_plain_build(system, checkout, torch_prefix):
    files, script = SYSTEMS[system]
    checkout.write(files)
    checkout.env["PATH"] = f"{torch_prefix}/bin:{checkout.env['PATH']}"
    plain = checkout.plain(script)
    assert len(plain) == 2
    for expected_whole in (0, 2):
        shutil.rmtree(checkout.directory / "build")
        checkout.settle()
        assert checkout.run(script) == plain
        assert checkout.whole == expected_whole


def test_a_build_directory_does_not_care_where_it_was_configured(checkout):
    checkout.write({"CMakeLists.txt": "project(tiny CXX)\nadd_library(tiny host.cpp)\n"})
    checkout.run("cmake -B build -DCMAKE_CXX_FLAGS=-I$PWD/include .")
    assert "preload" not in (checkout.directory / "build/CMakeCache.txt").read_text()
    plain = checkout.plain("cmake --build build")
    checkout.run("cmake --build build")
    assert "nothing was compiled" in checkout.result.stderr
    assert checkout.run("cmake --build build --clean-first") == plain
    assert "steps of the others reused: 0 of 1" in checkout.result.stderr


CHANGES = {
    "an edited header": "echo '#define SIZE 2' > include/size.h",
    "one of the same size and date": "touch -r include/size.h date; "
    "echo '#define SIZE 2' > include/size.h; touch -r date include/size.h",
    "a header in an earlier directory": "mkdir first; echo '#define SIZE 3' > first/size.h",
    "a header beside the source": "echo '#define SIZE 4' > size.h",
    "one that is only asked for": "touch include/optional.h",
    "a script before gcc": "printf '#!/bin/sh\\nexec /usr/bin/g++ -O2 \"$@\"' > bin/gcc; "
    "chmod +x bin/gcc; cp bin/gcc bin/g++",
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_result_outlives_a_change(change, checkout):
    asking = "#if __has_include(<optional.h>)\n#define SIZE 5\n#else\n#define SIZE 1\n#endif\n"
    if change == "one that is only asked for":
        checkout.write({"include/size.h": asking})
    checkout.write({"bin/README": ""})
    checkout.env["PATH"] = f"{checkout.directory}/bin:{checkout.env['PATH']}"
    script = f"{NVCC}; {GCC}"
    checkout.settle()
    before = checkout.run(script)
    assert checkout.run(f"touch include/size.h; {script}") == before
    assert checkout.whole == 2
    after = checkout.run(f"{CHANGES[change]}; {script}")
    assert after == checkout.plain(script)
    assert all(after[name] != before[name] for name in before)


def test_a_whole_call_gives_back_its_warnings_and_its_dependencies(checkout):
    checkout.write({"include/size.h": "#warning careful\n#define SIZE 1\n"})
    checkout.settle()
    lists = []
    for _ in range(2):
        checkout.run(f"rm -f *.d; {NVCC}; {GCC}")
        assert checkout.result.stderr.count("#warning careful [") >= 2
        lists.append([path.read_text() for path in sorted(checkout.directory.glob("*.d"))])
    assert checkout.whole == 2
    assert lists[0] == lists[1]
    assert all("size.h" in text for text in lists[1])


@pytest.mark.parametrize(
    ("source", "option"),
    [
        ("const char *made = __TIME__;", ""),
        ("int plain;", "-march=native"),
        ("int plain;", "-fstack-usage"),
        ('asm(".incbin \\"include/size.h\\"");', ""),
    ],
)
def test_a_call_with_other_inputs_or_outputs_runs_every_time(source, option, checkout):
    checkout.write({"host.cpp": source})
    checkout.settle()
    checkout.run(f"g++ {option} -c host.cpp; sleep 1; g++ {option} -c host.cpp")
    assert "files reused whole: 0; steps of the others reused: 0 of 2" in checkout.result.stderr


@pytest.mark.parametrize("checkout", ["stack", "own"], indirect=True)
@pytest.mark.parametrize(("headers", "reused"), [("$top/include", 5), ("../include", 1)])
def test_line_information_is_reused_in_another_directory_unless_it_names_that(
    headers, reused, checkout
):
    header = "#define SIZE size(out)\n__device__ int size(int *out) { return 3 * out[1]; }\n"
    checkout.write({"include/size.h": header})
    script = "top=$PWD; rm -rf a b; mkdir {0}; cd {0}; nvcc -lineinfo -c $top/kernel.cu -I{1}"
    checkout.run(script.format("a", headers))
    assert checkout.run(script.format("b", headers)) == checkout.plain(script.format("b", headers))
    assert checkout.count("steps of the others reused") == reused


def test_the_key_covers_the_assembler(checkout):
    assembler = '#!/bin/sh\nexec /usr/bin/as --defsym mark={} "$@"\n'
    checkout.env["PATH"] = f"{checkout.directory}/bin:/usr/bin:/bin"
    objects = []
    for mark in (1, 2):
        checkout.write({"bin/as": assembler.format(mark)})
        (checkout.directory / "bin/as").chmod(0o755)
        checkout.settle()
        objects.append(checkout.run(GCC))
        assert objects[-1] == checkout.plain(GCC)
    assert objects[0] != objects[1]


def test_steps_are_shared_through_a_remote_cache_but_whole_calls_are_not(checkout, tmp_path):
    remote = ["--remote-cache", tmp_path / "remote"]
    checkout.settle()
    first = checkout.run(NVCC, *remote, "--remote-access", "write")
    for kind in ("steps", "objects"):
        shutil.rmtree(Cache(Path(checkout.env["CUWHEELS_CACHE"])).directory(kind))
    assert checkout.run(NVCC, *remote) == first
    assert "files reused whole: 0; steps of the others reused: 4 of 5" in checkout.result.stderr


def test_the_scheduler_holds_a_build_to_its_cores(checkout):
    """Each call of this assembler fails if another is running."""
    assembler = '#!/bin/sh -e\nmkdir busy\nsleep 0.2\nrmdir busy\nexec /usr/bin/as "$@"\n'
    checkout.write({"bin/as": assembler, "Makefile": "%.o:\n\tg++ -Iinclude -c host.cpp -o $@\n"})
    (checkout.directory / "bin/as").chmod(0o755)
    checkout.env["PATH"] = f"{checkout.directory}/bin:/usr/bin:/bin"
    assert len(checkout.run("make -j host1.o host2.o host3.o", "--jobs", "1", "--no-cache")) == 3
    checkout.run("make -B -j host1.o host2.o host3.o", "--jobs", "3", "--no-cache", code=2)


def test_a_stacks_compilers_are_supplied_where_no_nvcc_suits_torch(checkout, torch_prefix):
    old = "#!/bin/sh\necho 'Cuda compilation tools, release 12.4, V12.4.131'\n"
    checkout.write({"old/bin/nvcc": old})
    (checkout.directory / "old/bin/nvcc").chmod(0o755)
    supplied, _ = shell_toolchain(load_stack(DEFAULT_STACK), Context())
    checkout.env |= {"CUDA_HOME": f"{checkout.directory}/old", "PATH": "/usr/bin:/bin"}
    del checkout.env["CUWHEELS_CACHE"]  # which has the stack's compilers already
    checkout.run("echo $CUDA_HOME", "--offline")
    assert checkout.result.stdout == f"{checkout.directory}/old\n"
    checkout.env["VIRTUAL_ENV"] = str(torch_prefix)
    assert len(checkout.run(f"echo $CUDA_HOME; {NVCC}", "--offline")) == 1
    assert checkout.result.stdout == f"{supplied}\n"
    assert "needs nvcc 13" in checkout.result.stderr


def test_input_output_and_the_exit_code_are_the_commands(checkout):
    script = 'cat; echo "$1 $TORCH_CUDA_ARCH_LIST $CUDAARCHS $MAX_JOBS"; exit 7'
    arguments = ["run", "-q", "--archs", "A100 9.0a", "--", "sh", "-c", script, "-", "--help"]
    result = cuwheels(*arguments, env=checkout.env | {"MAX_JOBS": "5"}, input="given\n")
    assert (result.code, result.stderr) == (7, "")
    assert result.stdout == "given\n--help 8.0;9.0a 80-real;90a-real 5\n"
    assert cuwheels("run", "--", "no-such-program", env=checkout.env).code == 127


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_command_and_ends_both(number, checkout):
    ready = checkout.directory / "ready"
    script = f"touch {shlex.quote(str(ready))}; exec sleep 100"
    command = command_line("run", "--", "sh", "-c", script)
    with subprocess.Popen(command, env=os.environ | checkout.env, start_new_session=True) as run:
        wait_until(ready.exists)
        run.send_signal(number)
        assert run.wait(20) == -number


def test_a_compiler_in_another_mount_namespace_is_left_alone(checkout):
    checkout.run(f"unshare --map-root-user --mount {GCC}")
    assert "nothing was compiled" in checkout.result.stderr
    assert (checkout.directory / "host.o").exists()
