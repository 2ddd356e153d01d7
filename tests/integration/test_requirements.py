"""Real builds of requirements that have no recipe, and of other versions of one that has."""

import json
import shutil
from pathlib import Path

from support.projects import PROJECTS
from support.scripted import FILES, scripted
from support.trees import commit_all, write_files
from support.wheels import member

HELPER = 'from setuptools import setup\nsetup(name="helper", version=str(2), py_modules=["helper"])'
# Like two libraries that register the same operators, it aborts if its twin was loaded.
EXCLUSIVE = """
#include <stdlib.h>
__attribute__((constructor)) static void claim(void) {
    if (getenv("CLAIMED")) abort();
    setenv("CLAIMED", "1", 1);
}
"""


def test_a_subdirectory_with_no_recipe_is_built_after_what_it_needs(
    kernels, kernels_build, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    write_files(tmp_path / "helper", {"setup.py": HELPER, "helper.py": ""})
    package = shutil.copytree(PROJECTS / "tiny_kernels", tmp_path / "repo/ops/ext")
    shutil.copytree(PROJECTS / "tiny_common", package / "third_party/common")
    needs = f'dependencies = ["helper @ {(tmp_path / "helper").as_uri()}"]'
    project = f'{FILES["pyproject.toml"]}[project]\nname = "tiny-ext"\nversion = "1.0"\n{needs}\n'
    write_files(
        package, FILES | {"pyproject.toml": project, "tiny_ext/__init__.py": "import helper"}
    )
    commit = commit_all(tmp_path / "repo")
    requirement = f"git+file://{tmp_path}/repo#subdirectory=ops/ext"

    built = kernels.build(tmp_path / "dist", recipe=requirement).build
    wheel = Path(built["wheel"])
    assert built["version"] == f"1.0+g{commit[:9]}.torch2.12.0.cu133.sm80"
    assert list(wheel.parent.glob("helper-2-*.whl"))  # only its backend knows that version
    again = kernels.build(tmp_path / "dist", recipe=requirement).build
    assert again["up_to_date"]
    assert again["proof"] == "built and verified"
    checks = kernels.run("verify", wheel).json["checks"]
    assert {each["name"]: each["status"] for each in checks}["smoke test"] == "passed"
    assert kernels.run("reproduce", wheel).json["ok"]


def test_a_source_with_an_unfit_patch_a_gpu_query_and_libraries_that_exclude_each_other(
    kernels, tmp_path
):
    asks = "import torch; assert torch.cuda.get_device_capability() == (9, 0)"
    script = f"python -c '{asks}'\n"
    script += "for name in cpu cuda; do $CC -shared -fPIC ops.c -o tiny_ext/_$name.so; done"
    write_files(tmp_path, {"quicker.patch": "--- a/ops.c\n+++ b/ops.c\n@@ -1 +1 @@\n-old\n+new\n"})
    optional = {"optional": True, "build": {"patches": ["quicker.patch"]}}
    recipe, source = scripted(
        tmp_path,
        script,
        files={"ops.c": EXCLUSIVE},
        check={},
        override=[optional],
        build={"env": {"CUWHEELS_ASSUMED_GPUS": "9.0a"}},
    )
    result = kernels.build(tmp_path / "dist", *source, recipe=recipe)
    record = json.loads(
        member(result.build, f"tiny_ext-{result.build['version']}.dist-info/cuwheels.json")
    )
    assert (record["patches"], record["patches-left-out"]) == ({}, ["quicker.patch"])
    assert "Left out, since they do not apply" in result.stderr
