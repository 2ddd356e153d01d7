"""After any random edit, a warm build equals an uncached one. `check -- cache` runs longer."""

import os
import random

import pytest
from support.caches import private_cache
from support.commands import in_process
from support.compiling import Project
from support.environments import environment_like_the_stacks
from support.scripted import NVCC, own_kernels
from support.trees import write_files

from cuwheels.cache import Cache

SEED = int(os.environ.get("CUWHEELS_TEST_SEED", "1"))
LENGTH = int(os.environ.get("CUWHEELS_TEST_LENGTH", "1"))
# In the order in which the compiler looks. The last holds every header that has to exist.
DIRECTORIES = (".", "first", "second", "system", "from-variable", "last")
SEARCH = "-Ifirst -Isecond -isystem system -idirafter last"
SOURCE = """\
#include "one.h"
#include <two.h>
#if __has_include("optional.h")
#include "optional.h"
#else
#define OPTIONAL 0
#endif
#ifdef __CUDACC__
__global__ void kernel(float *p) { for (int i = 0; i < 4; i++) p[i] = p[i + 1] / VALUE; }
#endif
int host(int x) { return x * VALUE; }
""".replace("VALUE", "(1 + ONE + 10 * TWO + 100 * OPTIONAL + 1000 * FLAG + 10000 * RESPONSE)")
SCRIPTS = {
    "gcc": f"g++ {SEARCH} $flags @response -MMD -c a.cpp -o a.o; cat a.o a.d > out",
    "nvcc": f"{NVCC} {SEARCH.rpartition(' -id')[0]} -Xcompiler -idirafter,last $flags "
    "-optf response -MD -c a.cu -o a.o; cat a.o a.d > out",
}
FLAGS = {"gcc": ["", "-O2", "-g", "-fPIC"], "nvcc": ["", "-O2", "-g", "--use_fast_math"]}
VARIABLES = {
    "gcc": ["", "CPATH=from-variable", "CPLUS_INCLUDE_PATH=from-variable"],
    "nvcc": ["", "PTXAS_FLAGS=-O0", "INCLUDES=-Ifrom-variable", "NVCC_APPEND_FLAGS=-ftz=true"],
}


def edits(directory, compiler, chance):
    """Make one edit after another, and yield each with the shell's settings after it."""
    flags = "-DFLAG=0"
    variable = ""
    while True:
        name = chance.choice(["one", "two", "optional"])
        value = chance.randrange(3)
        header = f"{chance.choice(DIRECTORIES)}/{name}.h"
        removable = sorted(p for p in directory.rglob("*.h") if p.parent.name != "last")
        kind = chance.choice(["write", "write", "write", "remove", "flag", "response", "variable"])
        if kind == "remove" and removable:
            header = chance.choice(removable)
            header.unlink()
        elif kind == "flag":
            flags = f"-DFLAG={value} {chance.choice(FLAGS[compiler])}"
        elif kind == "response":
            (directory / "response").write_text(f"-DRESPONSE={value}")
        elif kind == "variable":
            variable = chance.choice(VARIABLES[compiler])
        else:  # a new header, one that shadows another, or other text in one that exists
            write_files(directory, {header: f"#define {name.upper()} {value}\n"})
        yield f"{kind} {header}", f"flags='{flags}'; export UNUSED= {variable}; "


@pytest.mark.parametrize(("compiler", "count"), [("gcc", 25), ("nvcc", 5)])
def test_a_warm_build_equals_an_uncached_one(tiny, workspace, tmp_path, compiler, count):
    project = Project(tiny, workspace, Cache(tmp_path))
    project.write(a_cpp=SOURCE, a_cu=SOURCE, response="-DRESPONSE=0")
    project.write(**{"last/one_h": "#define ONE 0\n", "last/two_h": "#define TWO 0\n"})
    made = edits(project.directory, compiler, random.Random(SEED))
    history = []
    results = set()
    hits = 0
    for _ in range(count * LENGTH):
        edit, settings = next(made)
        history.append((edit, settings))
        warm = project.layered(settings + SCRIPTS[compiler])
        hits += len(project.cached)
        assert warm == project.layered(settings + SCRIPTS[compiler], use_cache=False), history
        results.add(warm)
    assert hits > 0
    assert len(results) > 2


QUICK_BUILD = """
grep -ho 'op_[a-z0-9]*' ops.c | sed 's/.*/"&"/' > registry.h
for kind in 1 2; do
    gcc -fPIC -DKIND=$kind -c ops.c main.c
    gcc -shared ops.o main.o -o tiny_ext/lib$kind.so
done
cp ops.c tiny_ext
"""
QUICK_EDITS = {
    "ops.c": '#include "value.h"\nint op_{0}(void) {{ return KIND * VALUE; }}\n',
    "main.c": 'int main_{0} = {0}; const char *ops =\n#include "registry.h"\n;\n',
    "value.h": "#define VALUE {0}\n",
}


def test_a_quick_build_installs_what_an_uncached_one_does(kernels, tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEELS_CACHE", str(private_cache(tmp_path / "cache").root))
    tree = own_kernels(tmp_path / "ext", 'cuda.kernels = "none"')
    write_files(tree, {name: text.format(0) for name, text in QUICK_EDITS.items()})
    write_files(tree, {"build.sh": QUICK_BUILD})
    venv = environment_like_the_stacks(tmp_path, kernels)

    def installed(*options):
        result = in_process("build", tree, "--quick", "--env", venv, *options)
        assert result.code == 0, result.stderr
        files = venv.glob("lib/*/site-packages/tiny_ext/*.*")
        return {path.name: path.read_bytes() for path in files}

    chance = random.Random(SEED)
    before = installed()
    for number in range(1, 3 * LENGTH + 1):
        name = chance.choice(sorted(QUICK_EDITS))
        write_files(tree, {name: QUICK_EDITS[name].format(number)})
        warm = installed()
        assert warm != before
        assert warm == installed("--no-cache"), name
        before = warm
