import json
import shutil

import pytest
from support.commands import cuwheels
from support.wheels import repack

from cuwheels.wheel.archive import open_wheel
from cuwheels.wheel.diff import differences


def with_record(wheel, directory, **changes):
    def change(tree):
        (path,) = tree.glob("*.dist-info/cuwheels.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return repack(wheel, directory, change)


def test_a_wheel_is_reproduced_without_the_cache_or_the_environment(kernels, kernels_wheel):
    env = {"TORCH_CUDA_ARCH_LIST": "9.0"}
    before = {
        path: path.stat().st_mtime_ns for path in kernels.cache.directory("objects").rglob("*")
    }
    assert before
    result = kernels.run("reproduce", kernels_wheel, "--recipe", kernels.recipe, env=env)
    assert result.code == 0
    assert result.json == {"ok": True, "differences": [], "only_by_release": False}
    assert before == {
        p: p.stat().st_mtime_ns for p in kernels.cache.directory("objects").rglob("*")
    }


def test_a_mismatch_names_the_file_the_section_and_the_kernel(kernels, kernels_wheel, tmp_path):
    (tmp_path / "offset.patch").write_text(
        "--- a/third_party/common/constants.h\n+++ b/third_party/common/constants.h\n"
        "@@ -2,2 +2,2 @@\n #define FACTOR 2.0f\n-#define OFFSET 1.0f\n+#define OFFSET 5.0f\n"
    )
    recipe = kernels.recipe_with(tmp_path, build={"patches": ["offset.patch"]})
    tampered = kernels.build(tmp_path, recipe=recipe).build["wheel"]
    with open_wheel(kernels_wheel) as good:
        (library,) = (name for name in good.names if "/_C." in name)

    def swap_library(tree):
        shutil.unpack_archive(tampered, tmp_path / "tampered", "zip")
        shutil.copy(tmp_path / "tampered" / library, tree / library)

    result = kernels.run(
        "reproduce", repack(kernels_wheel, tmp_path, swap_library), "--recipe", kernels.recipe
    )
    (line,) = result.json["differences"]
    assert result.code == 1
    assert line.startswith(f"{library}: sections ")
    assert ".nv_fatbin" in line
    assert line.endswith("kernels shift(float*) for sm_80")


def test_other_files_and_the_archive_itself_are_named_too(wheel, tmp_path):
    def change(tree):
        (tree / "tiny_ext/__init__.py").write_text("")
        (tree / "added.py").touch()

    with open_wheel(wheel) as good, open_wheel(repack(wheel, tmp_path, change)) as other:
        assert differences(good, other) == [
            "added.py: only in one wheel",
            "tiny_ext/__init__.py: the contents differ",
        ]
        assert "order, dates or modes" in differences(good, good)[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": {"LD_PRELOAD": "evil.so"}}, "differ in: env"),
        ({"nvcc-flags": ["-ccbin=evil"]}, "differ in: nvcc-flags"),
        ({"source": {"version": "1.0", "git": "evil", "commit": "0" * 40}}, "differ in: source"),
        ({"recipe": "../evil.toml"}, "cannot read cuwheels.json: recipe"),
        ({"targets": ["8.0 $(evil)"]}, "is not a GPU architecture"),
        ({"python": "../evil"}, "Cannot build for Python"),
        ({"format": 2}, "cannot read cuwheels.json: format"),
    ],
)
def test_a_record_is_never_obeyed(tiny, wheel, tmp_path, changes, message):
    result = tiny.run("reproduce", with_record(wheel, tmp_path, **changes), "--recipe", tiny.recipe)
    assert result.code == 2
    assert message in result.json["error"]["message"]


def test_a_record_cannot_pick_a_stack_or_recipe_from_the_working_directory(tiny, wheel, tmp_path):
    hostile = with_record(wheel, tmp_path, stack=tiny.stack.name)
    assert (
        "unknown stack"
        in cuwheels("reproduce", hostile, "--recipe", tiny.recipe, cwd=tiny.directory).stderr
    )
    assert "no recipe for tiny-ext" in cuwheels("reproduce", wheel, cwd=tiny.directory).stderr
