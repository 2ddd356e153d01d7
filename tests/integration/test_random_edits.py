"""After any random edit, a warm build equals an uncached one. `nox -s check-cache` runs longer."""

import os
import random

import pytest
from support.compiling import Project
from support.scripted import NVCC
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
    flags, variable = "-DFLAG=0", ""
    while True:
        name, value = chance.choice(["one", "two", "optional"]), chance.randrange(3)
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
    history, results, hits = [], set(), 0
    for _ in range(count * LENGTH):
        edit, settings = next(made)
        history.append((edit, settings))
        warm = project.layered(settings + SCRIPTS[compiler])
        hits += len(project.cached)
        assert warm == project.layered(settings + SCRIPTS[compiler], use_cache=False), history
        results.add(warm)
    assert hits > 0
    assert len(results) > 2
