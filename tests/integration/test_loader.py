"""Our model of the dynamic loader, beside the real one after `import torch`."""

import shutil

import pytest
from support.projects import SMOKE, write_recipe
from support.wheels import repack

from cuwheels.check.distribution import read_wheel
from cuwheels.check.smoke import install_for_checks
from cuwheels.check.stack_target import stack_target
from tests.oracles.real_loader import really_load

# Each case is a directory of its own, and its library `a.so` is what is judged.
PRELUDE = r"""
lib() { out=$1; code=$2; shift 2; mkdir -p $(dirname $out); echo "$code" > /tmp/c.c
        gcc -shared -fPIC /tmp/c.c -Wl,--no-as-needed -Wl,-soname,$(basename $out) "$@" -o $out; }
versions() { echo "$1" > /tmp/versions; echo -Wl,--version-script=/tmp/versions; }
uses='int f(); int a() { return f(); }'; has='int f() { return 1; }'
rpath=-Wl,--disable-new-dtags,-rpath; runpath=-Wl,--enable-new-dtags,-rpath
"""
CHAIN = (
    'lib in/libc_$c.so "$has"; lib in/libb_$c.so "$uses" in/libc_$c.so; lib a.so "" in/libb_$c.so'
)
CASES = {
    "beside_with_rpath": ('lib lib$c.so "$has"; lib a.so "$uses" lib$c.so $rpath,\\$ORIGIN', True),
    "beside_without_rpath": ('lib lib$c.so "$has"; lib a.so "$uses" lib$c.so', False),
    "rpath_is_inherited": (CHAIN + " $rpath,\\$ORIGIN/in", True),
    "runpath_is_not": (CHAIN + " $runpath,\\$ORIGIN/in", False),
    "dlopen_without_ldl": ("lib a.so 'void *dlopen(); void *a() { return dlopen(0, 0); }'", True),
    "loaded_by_torch": ('lib /tmp/libc10.so ""; lib a.so "" /tmp/libc10.so', True),
    "installed_but_not_loaded": ('lib /tmp/libproton.so ""; lib a.so "" /tmp/libproton.so', False),
    "torch_is_not_global": (
        "lib a.so 'int aoti_torch_dtype_int8(); void *p = aoti_torch_dtype_int8;'",
        False,
    ),
    "cudart_is_global": ("lib a.so 'int cudaGetLastError(); void *p = cudaGetLastError;'", True),
    "a_weak_reference": ("lib a.so '__attribute__((weak)) int f(); void *p = f;'", True),
    "a_missing_version": (
        'lib lib$c.so "$has" $(versions "V2 { f; };"); lib a.so "$uses" lib$c.so $rpath,\\$ORIGIN;'
        'lib lib$c.so "$has" $(versions "V1 { f; };")',
        False,
    ),
    "a_symbol_under_another_version": (
        'lib lib$c.so "$has" $(versions "V2 { f; };"); lib a.so "$uses" lib$c.so $rpath,\\$ORIGIN;'
        'lib lib$c.so "$has int g;" $(versions "V1 { f; }; V2 { g; };")',
        False,
    ),
    "an_older_of_two_versions": (
        'lib lib$c.so "$has" $(versions "V1 { f; };"); lib a.so "$uses" lib$c.so $rpath,\\$ORIGIN;'
        """lib lib$c.so 'int x, y; asm(".symver x,f@V1\\n.symver y,f@@V2");'"""
        ' $(versions "V1 {}; V2 {};")',
        True,
    ),
    "only_a_hidden_version": (
        'lib lib$c.so "$has"; lib a.so "$uses" lib$c.so $rpath,\\$ORIGIN;'
        """lib lib$c.so 'int x; asm(".symver x,f@V2");' $(versions "V1 {}; V2 {};")""",
        False,
    ),
    "a_broken_dependency": ('lib lib$c.so "$uses"; lib a.so "" lib$c.so $rpath,\\$ORIGIN', False),
    "a_program_has_no_torch": (
        'lib /tmp/libc10.so ""; echo "int main() {}" > /tmp/m.c;'
        "gcc /tmp/m.c -Wl,--no-as-needed /tmp/libc10.so -o a.so",
        False,
    ),
}


@pytest.fixture(scope="module")
def judged(tiny, wheel, workspace, tmp_path_factory):
    """One wheel with all the cases; what `verify` and `doctor` say; and what really happens."""
    directory = tmp_path_factory.mktemp("loader")
    steps = (f"(c={name}; mkdir -p cases/$c; cd cases/$c; {s})" for name, (s, _) in CASES.items())
    workspace.run("The cases", "bash", "-ec", PRELUDE + "\n".join(steps))
    cases = workspace.host_path("work") / "cases"
    mixed = repack(wheel, directory, lambda tree: shutil.copytree(cases, tree / "cases"))
    dist = read_wheel(mixed)
    work = directory / "work"
    log = directory / "log"
    env = stack_target([dist], [tiny.locks()], workspace.runner, work, log, tiny.ctx)
    errors = really_load(dist.libraries, install_for_checks(env))
    return mixed, tiny.verify(mixed).json["findings"], errors


def complaints(findings, name):
    return [f for f in findings if f" cases/{name}/a.so" in f["message"]]


@pytest.mark.parametrize("name", CASES)
def test_verify_agrees_with_the_real_loader(judged, name):
    _, findings, errors = judged
    loads = CASES[name][1]
    assert (errors[f"cases/{name}/a.so"] == "") == loads, errors[f"cases/{name}/a.so"]
    assert {f["severity"] for f in complaints(findings, name)} == (set() if loads else {"error"})


def test_the_wheels_own_libraries_load_both_ways(judged):
    _, findings, errors = judged
    assert [error for path, error in errors.items() if path.startswith("tiny_ext/")] == ["", ""]
    assert not [f for f in findings if ": tiny_ext/" in f["message"]]


def test_a_recipe_can_say_what_the_package_loads_first(tiny, judged, tmp_path):
    first = {"loaded-first": ["libbeside_without_rpath.so"]}
    recipe = write_recipe(tmp_path, tiny.pin, wheel=first, check={"smoke": SMOKE})
    findings = tiny.verify(judged[0], recipe=recipe).json["findings"]
    assert not complaints(findings, "beside_without_rpath")
    assert complaints(findings, "runpath_is_not")
