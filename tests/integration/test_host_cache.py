"""gcc and odd nvcc calls through the compile layer. The oracle is the same call without it."""

import io

import pytest
from support.compiling import Project
from support.scripted import NVCC

from cuwheels.cache import Cache
from cuwheels.errors import BuildFailed
from cuwheels.model.arch import parse_archs
from cuwheels.wheel.diff import machine_code


@pytest.fixture
def project(tiny, workspace, tmp_path):
    return Project(tiny, workspace, Cache(tmp_path))


@pytest.mark.parametrize(
    "call",
    [
        "g++ -O2 -g3 -MMD -MF a.d -c a.cpp -o a.o",
        "g++ -pipe -MD -MP -c ./a.cpp",
        "gcc -MMD -MT 'other name' -x c++ -c $PWD/a.cpp -o a.o",
        "g++ @flags",
    ],
)
def test_the_object_and_its_dependency_file_are_plain_gccs(project, call):
    project.write(a_cpp='#include <cstdio>\n#include "a.h"\nconst char *f() { return A B; }\n')
    project.write(a_h='#define A "a"\n#ifndef B\n#define B\n#endif\n')
    project.write(flags='-MD -c \'a.cpp\' "-DB=\\"b c\\""\n')
    # The layer fixes __TIMESTAMP__, which -g3 records.
    same = """-D__TIMESTAMP__='"Tue Jan  1 00:00:00 1980"' -Wno-builtin-macro-redefined"""
    script = "rm -f a.o a.d; {}; cat a.o a.d > out"
    expected = project.plain(script.format(f"{call} {same}"))
    assert project.layered(script.format(call)) == expected
    assert project.layered(script.format(call)) == expected
    assert project.cached == ["host"]


CHANGES = {
    "a header beside the source shadows another": (
        "gcc -Ifar -c a.c -o out",
        {"a_c": '#include "v.h"\nint v = V;', "far/v_h": "#define V 1"},
        {"v_h": "#define V 2"},
    ),
    "include_next finds a new header": (
        "gcc -Ione -Itwo -Ithree -c a.c -o out",
        {"a_c": "#include <v.h>", "one/v_h": "#include_next <v.h>", "three/v_h": "int v = 3;"},
        {"two/v_h": "int v = 2;"},
    ),
    "a system header that -MMD leaves out": (
        "gcc -MMD -idirafter far -c a.c -o out",
        {"a_c": "#include <v.h>", "far/v_h": "int v = 1;"},
        {"far/v_h": "int v = 2;"},
    ),
    "only a column moves": (
        "g++ -std=c++20 -c a.cpp -o out",
        {
            "a_cpp": '#include <source_location>\n#include "v.h"',
            "v_h": "int v = std::source_location::current().column();",
        },
        {"v_h": "int v =    std::source_location::current().column();"},
    ),
    "a nested response file": (
        "gcc @outer -o out",
        {"a_c": "int v = V;", "outer": "-c a.c @inner", "inner": "-DV=1"},
        {"inner": "-DV=2"},
    ),
    "the preprocessor's response file": (
        "gcc -Wp,@inner -c a.c -o out",
        {"a_c": "int v = V;", "inner": "-DV=1"},
        {"inner": "-DV=2"},
    ),
    "a file that the assembler embeds": (
        "gcc -c a.c -o out",
        {"a_c": 'asm(".inc" "bin \\"data\\"");', "data": "1"},
        {"data": "2"},
    ),
    "an embedded file that is named like the source": (
        "gcc -c sub/a.c -o out",
        {"sub/a_c": 'asm(".incbin \\"a.c\\"");', "a_c": "1"},
        {"a_c": "2"},
    ),
    "a precompiled header": (
        "gcc -x c-header made.h -o v.h.gch; gcc -c a.c -o out",
        {"a_c": '#include "v.h"\nint v = V;', "v_h": "#define V 0", "made_h": "enum { V = 1 };"},
        {"made_h": "enum { V = 2 };"},
    ),
    "a specs file": (
        "gcc -specs=own -c a.c -o out",
        {"a_c": "int f(int x) { return x * 2; }", "own": "*cc1:\n+ -O0\n"},
        {"own": "*cc1:\n+ -O2\n"},
    ),
    "a -ccbin script": (
        f"chmod +x own/g++; {NVCC} -ccbin own/g++ -MD -c k.cu -o out",
        {"k_cu": "int v = V;", "own/g++": '#!/bin/sh\nexec g++ -DV=1 "$@"'},
        {"own/g++": '#!/bin/sh\nexec g++ -DV=2 "$@"'},
    ),
    "nvcc's options file and INCLUDES": (
        f". ./settings; {NVCC} -optf flags -MD -c k.cu -o out",
        {"k_cu": "int v = V;", "flags": "-DV=W", "settings": "export INCLUDES=-DW=1"},
        {"settings": "export INCLUDES=-DW=2"},
    ),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_to_what_the_compiler_reads_is_never_missed(project, case):
    script, files, change = CHANGES[case]
    project.write(**files)
    before = project.layered(script)
    project.write(**change)
    warm = project.layered(script)
    assert warm != before
    assert warm == project.layered(script, use_cache=False)


@pytest.mark.parametrize(
    "call",
    [
        "echo '#define V 7' | gcc -imacros /dev/stdin -c a.c -o out",
        "echo '#define V 7' | gcc -DPIPED -c a.c -o out",
        "gcc -include <(echo '#define V 7') -c a.c -o out",
        "rm -f fifo; mkfifo fifo; echo '#define V 7' > fifo & gcc -include fifo -c a.c -o out",
        "echo '#define V 7' > v.h; gcc -include /dev/fd/5 -c a.c -o out 5< v.h",
        "rm -f real; ln -sf real link.o; gcc -DV=7 -c a.c -o link.o; cp real out",
    ],
)
def test_a_pipe_a_descriptor_or_a_link_works_as_with_plain_gcc(project, call):
    project.write(
        a_c='#if PIPED\n#include "/dev/stdin"\n#endif\n#ifndef V\n#define V 0\n#endif\nint v=V;'
    )
    expected = project.plain(call)
    assert expected != project.plain("gcc -c a.c -o out")
    assert [project.layered(call), project.layered(call)] == [expected, expected]


def test_a_warning_is_repeated_and_an_error_is_never_cached(project):
    project.write(a_c="int f() { int unused; }")
    warned = project.layered("gcc -Wall -c a.c 2> out")
    assert b"unused variable" in warned
    assert project.layered("gcc -Wall -c a.c 2> out") == warned
    assert project.cached == ["host"]
    project.write(a_c='#include "absent.h"')
    assert b"absent.h: No such file" in project.layered("! gcc -c a.c 2> out")


@pytest.mark.parametrize(
    "calls",
    [
        f"{NVCC} -c a.cu b.cu; cat a.o b.o > out",
        f"{NVCC} -dc a.cu; {NVCC} -dlink a.o -o out",
        f"echo '-shared -cudart shared a.cu b.cu -o out' > flags; {NVCC} -optf flags",
    ],
)
def test_any_shape_of_nvcc_call_gives_the_same_bytes_again(project, calls):
    kernel = (
        "namespace { __global__ void k() {} }\n[[gnu::used]] static void f() { k<<<1, 1>>>(); }"
    )
    project.write(a_cu=kernel, b_cu=kernel)
    first = project.layered(calls)
    assert b"tmpxft" not in first
    assert project.layered(f"sleep 0; {calls}", use_cache=False) == first  # with other process ids


@pytest.mark.parametrize(
    "call", ["gcc -march=native -c a.c", "gcc @flags -c a.c", f"{NVCC} -Xcompiler @flags -c a.c"]
)
def test_code_for_the_builders_own_processor_is_refused(project, call):
    project.write(a_c="int v;", flags="-mtune=native")
    with pytest.raises(BuildFailed, match="native builds for this machine's own processor"):
        project.layered(call)


def test_the_clock_stays_out_of_objects_and_archives(project):
    script = (
        "echo 'char *t = __TIMESTAMP__ __DATE__ __TIME__;' > a.c; touch -d {0} a.c; gcc -c a.c;"
        "touch -d {0} a.o; unset SOURCE_DATE_EPOCH; ar rc out a.o; ranlib out"
    )
    first = project.layered(script.format("2001-01-01"), use_cache=False)
    assert project.layered(script.format("2002-02-02"), use_cache=False) == first


COMMON = "#include <map>\ninline int size() { return std::map<int, int>{{SIZE, 2}}.size(); }\n"
TWO_FILES = "for f in a b; do g++ -O2 -I. -MMD -c $f.cpp; done; cat a.o a.d b.o b.d > out"


def with_a_precompiled_header(project):
    return project.layered(TWO_FILES, precompiled_headers=[["common.h"]])


def test_a_header_is_precompiled_once_and_the_objects_are_plain_gccs(project):
    project.write(**{f"{f}_cpp": f"#include <common.h>\nint {f} = size();\n" for f in "ab"})
    for size in (1, 2):
        project.write(common_h=f"#pragma once\n#define SIZE {size}\n{COMMON}")
        assert with_a_precompiled_header(project) == project.plain(TWO_FILES)
        assert project.ran.count("precompile") == 1
    assert with_a_precompiled_header(project) == project.plain(TWO_FILES)
    assert project.cached == ["host", "host"]
    assert "precompile" not in project.ran


def test_a_file_whose_code_it_would_change_gets_no_precompiled_header(project):
    project.write(common_h=f"#pragma once\n#ifndef SIZE\n#define SIZE 1\n#endif\n{COMMON}")
    project.write(a_cpp="#define SIZE 5\n#include <common.h>\nint a = SIZE;\n")
    project.write(b_cpp="int first = 1;\n#include <common.h>\n")
    assert with_a_precompiled_header(project) == project.plain(TWO_FILES)
    assert "precompile" not in project.ran


def test_a_precompiled_header_is_not_used_where_it_would_change_a_later_macro(project):
    project.write(common_h=f"#pragma once\n#define SIZE 1\n#undef LATER\n{COMMON}")
    source = "#define LATER\n#include <common.h>\n#ifdef LATER\nint wrong;\n#endif\n"
    project.write(a_cpp=source, b_cpp=source)
    assert with_a_precompiled_header(project) == project.plain(TWO_FILES)


def test_a_header_that_the_build_writes_anew_is_precompiled_anew(project):
    project.write(common_h=f'#pragma once\n#include "size.h"\n{COMMON}')
    project.write(a_cpp="#include <common.h>\nint a = size();\n")
    step = 'echo "#define SIZE $n" > size.h; g++ -I. -c a.cpp -o $n.o'
    script = f"for n in 1 2; do {step}; done; cat 1.o 2.o > out"
    assert project.layered(script, precompiled_headers=[["common.h"]]) == project.plain(script)
    assert project.ran.count("precompile") == 2


@pytest.mark.parametrize(
    ("targets", "cubins"),
    [
        ("-gencode=arch=compute_80,code=[sm_80,compute_80]", {"sm_80", "sm_90", "sm_120"}),
        ("-arch=sm_90", {"sm_90", "sm_120"}),
        ("-gencode=arch=compute_80,code=sm_80", {"sm_80"}),
    ],
)
def test_ptx_is_assembled_for_each_planned_gpu_that_has_nothing_else(project, targets, cubins):
    project.write(k_cu="__global__ void fill(float *out) { *out = 1; }\n")
    built = project.layered(f"nvcc {targets} -c k.cu -o out", gpus=parse_archs("8.6 9.0 12.0"))
    assert {target for target, _, _ in machine_code(io.BytesIO(built))} == cubins
    assert project.ran.count("cicc") == 1
