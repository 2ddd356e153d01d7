"""`build --rehearse` and `--sample`, and the dry run of an unproven recipe."""

import json
import tomllib
from pathlib import Path

import pytest
from support.scripted import NVCC, scripted

KERNEL = "__global__ void {0}(float *out) {{ {1} }}\nvoid run_{0}() {{ {0}<<<1, 1>>>(0); }}\n"
LINK = 'g++ -shared *.o -L"$CUDA_HOME/lib64" -lcudart -o tiny_ext/_C.so'
UNPROVEN = {"level": "not yet built", "detail": "Nothing."}


def statuses(build):
    return {check["name"]: check["status"] for check in build["checks"]}


@pytest.fixture
def run(kernels, kernels_build, tmp_path):
    def run(script, *options, files=None, archs="8.0", **tables):
        recipe, source = scripted(tmp_path, script, files=files, **tables)
        return kernels.build(tmp_path / "dist", *source, *options, recipe=recipe, archs=archs)

    return run


def test_a_torch_extension_is_checked_and_loaded_but_not_written(tiny, first_build, tmp_path):
    build = tiny.build(tmp_path / "dist", "--rehearse", archs="8.0 9.0+PTX").build
    assert build["rehearsed"] == {
        "C++": {"files": 2, "of_files": 2},
        "CUDA for sm_80 compute_90 sm_90 sm_90a": {"files": 2, "of_files": 2},
    }
    not_passed = [name for name, status in statuses(build).items() if status != "passed"]
    assert not_passed == ["kernels", "GPU check"]
    assert statuses(build)["smoke test"] == "passed"
    assert "ptxas" in build["could_still_fail"][0]
    assert "calls a host function" in build["could_still_fail"][1]
    assert not (tmp_path / "dist").exists()


def test_nothing_that_it_caches_reaches_a_real_build(run, kernels):
    script = f"{NVCC} -c a.cu -o a.o\ng++ -fPIC -c b.cpp -o b.o\n{LINK}"
    files = {"a.cu": KERNEL.format("only_rehearsed", "*out = 1;"), "b.cpp": "int rehearsed;"}
    costs = kernels.cache.directory("costs") / "tiny-ext.json"
    costs.unlink(missing_ok=True)
    assert run(script, "--rehearse", files=files, cuda={}).code == 0
    assert not costs.exists()
    wheel = run(script, files=files, cuda={}).build["wheel"]
    runs = json.loads(Path(f"{wheel}.report.json").read_text())["runs"]
    assert {"a.cu", "b.cpp"} <= {step["source"] for step in runs}
    assert [step for step in runs if step["cached"]] == []


@pytest.mark.parametrize(
    ("body", "flags", "error"),
    [
        (
            "\n#if __CUDA_ARCH__ == 900\nnowhere();\n#endif\n",
            "-gencode=arch=compute_90,code=sm_90",
            '"nowhere" is undefined',
        ),
        ("*out = 1;", "", "lacks sm_90"),
        (
            "*out = 1;",
            "-gencode=arch=compute_90,code=[sm_90,compute_90]",
            "holds compute_90, which",
        ),
    ],
)
def test_it_finds_what_is_wrong_for_one_target(run, body, flags, error):
    script = f"{NVCC} {flags} -c a.cu -o a.o\n{LINK}"
    files = {"a.cu": KERNEL.format("a", body)}
    result = run(script, "--rehearse", files=files, archs="8.0 9.0", cuda={})
    assert result.code == 1
    assert error in result.json["error"]["message"]


def test_the_fatbin_that_nvcc_adds_when_it_links_is_no_surplus(run):
    script = f"{NVCC} -c a.cu -o a.o\nnvcc -shared a.o -o tiny_ext/_C.so"
    build = run(script, "--rehearse", files={"a.cu": KERNEL.format("a", "")}, cuda={}).build
    assert statuses(build)["device code"] == "passed"


SAMPLED = {
    "fwd_1.cpp": '[[gnu::visibility("hidden")]] int other(); int one() { return other(); }',
    "fwd_2.cpp": "#error left out",
    "bwd_1.cpp": "int two;",
    "tool.cpp": "int main() {}",
}
COMPILE_SAMPLED = "for name in fwd_1 fwd_2 bwd_1; do g++ -fPIC -c $name.cpp -o $name.o; done\n"
RUN_TOOL = "g++ -c tool.cpp -o tool.o\ng++ tool.o -o tool\n./tool\nrm tool.o\n"


def test_a_sample_takes_each_kind_and_passes_nothing_that_needs_the_rest(run):
    rules = {"kind-pattern": "/(fwd|bwd)_", "always": ["*/tool.cpp"]}
    script = COMPILE_SAMPLED + RUN_TOOL + LINK + " -std=gnu++17 -Werror"
    build = run(script, "--sample", "1", files=SAMPLED, rehearsal=rules).build
    assert build["rehearsed"] == {
        "C++ bwd": {"files": 1, "of_files": 1},
        "C++ fwd": {"files": 1, "of_files": 2},
        "needed by the build": {"files": 1, "of_files": 1},
    }
    passed = [name for name, status in statuses(build).items() if status == "passed"]
    assert passed == ["requirements", "archive"]
    assert "1 files that were left out" in build["could_still_fail"][0]


@pytest.mark.parametrize(
    ("script", "size", "error", "is_certain"),
    [
        (LINK + " -lnowhere", "1", "cannot find -lnowhere", True),
        (LINK, "2", "#error left out", True),
        (RUN_TOOL + LINK, "1", "The build of tiny-ext failed", False),
    ],
)
def test_a_failed_sample_says_whether_it_may_be_the_cause(run, script, size, error, is_certain):
    failure = run(COMPILE_SAMPLED + script, "--sample", size, files=SAMPLED).json["error"]
    assert error in failure["message"]
    assert ("may be the cause" not in failure["fix"]) is is_certain


def test_an_unproven_recipe_finds_a_missing_file_before_it_compiles(run):
    script = COMPILE_SAMPLED + LINK
    wheel = {"contents": ["tiny_ext/table.json"]}
    result = run(script, files=SAMPLED, proof=UNPROVEN, wheel=wheel)
    assert "table.json" in result.json["error"]["message"]  # and not the #error


def test_an_unproven_recipe_is_built_though_its_dry_run_cannot_finish(run):
    script = RUN_TOOL + f"g++ -fPIC -c bwd_1.cpp -o bwd_1.o\n{LINK}"
    result = run(script, files=SAMPLED, proof=UNPROVEN)
    assert result.code == 0
    assert "the dry run could not finish" in result.stderr


def test_an_unproven_recipe_finds_a_wrong_version_before_it_compiles(
    kernels, kernels_build, tmp_path
):
    broken = {"nvcc-flags": ["-Dlaunch_shift=0"]}
    pin = kernels.pin | {"version": "2.0"}
    recipe = kernels.recipe_with(tmp_path, pin, proof=UNPROVEN, cuda=broken)
    message = kernels.build(tmp_path, recipe=recipe).json["error"]["message"]
    assert "built tiny-ext 1.0, but the recipe pins tiny-ext 2.0" in message


def test_a_first_build_is_the_usual_wheel_and_prints_its_proof(kernels, kernels_build, tmp_path):
    result = kernels.build(tmp_path, recipe=kernels.recipe_with(tmp_path, proof=UNPROVEN))
    assert result.build["sha256"] == kernels_build.build["sha256"]
    assert f"tiny-ext: {kernels.pin['commit']}" in result.stderr
    printed = result.stderr[result.stderr.index("[proof]") :].splitlines()[:3]
    assert tomllib.loads("\n".join(printed))["proof"] == {
        "level": "built and verified",
        "detail": "1.0 was built and verified for sm_80 on torch2.12.0-cu133.",
    }


def test_a_library_from_conda_links_by_its_bare_name(run):
    files = {"z.c": "const char *zlibVersion(void);\nvoid z(void) { zlibVersion(); }"}
    script = "gcc -fPIC -shared z.c -Wl,--no-undefined -lz -o tiny_ext/_C.so"
    build = run(
        script, files=files, name="tiny-z", wheel={"name": "tiny-ext"}, build={"conda": ["zlib"]}
    ).build
    assert statuses(build)["linking"] == "passed"
