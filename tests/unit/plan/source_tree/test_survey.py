import pytest
from support.trees import write_files

from cuwheels.plan.source_tree.draft import settings_for
from cuwheels.plan.source_tree.survey import survey

SETUP = """
import torch
FORCE = os.getenv("MY_FORCE_BUILD") == "TRUE"
flags = ["-gencode", "arch=compute_70,code=sm_70", "-std=c++17", os.getenv("MY_CUDA_ARCH")]
setup(
    name="my-ext",
    install_requires=["torch>=2", "einops"],
    ext_modules=[CUDAExtension(name="my_cuda", sources=glob("*.cu"))],
)
"""
FILES = {
    "setup.py": SETUP,
    "my_ext/__init__.py": '__version__ = "2.1"',
    "a.cu": "#include <nccl.h>",
    "b.cu": '#include "nvtx3/nvToolsExt.h"',
    "tests/c.cu": "#include <cufft.h>",
}


def settings(tree, files):
    write_files(tree, files)
    return {f"{each.table}.{each.key}": each.value for each in settings_for(survey(tree))}


def test_a_tree_is_read_without_running_it(tmp_path):
    write_files(tmp_path, FILES)
    found = survey(tmp_path).metadata
    assert found.name == "my-ext"
    assert found.version == "2.1"
    assert found.version_file == "my_ext/__init__.py"


def test_the_settings_follow_from_the_build_script_and_the_sources(tmp_path):
    assert settings(tmp_path, FILES) == {
        "build.requires": ["setuptools", "wheel", "ninja", "packaging"],
        "build.cxx-standard": 20,
        "build.env.MY_FORCE_BUILD": "TRUE",
        "build.env.MY_CUDA_ARCH": "${archs_torch}",
        "build.env.CPATH": "${site_packages}/nvidia/nccl/include",
        "cuda.replace-gencode": True,
        "cuda.components": ["nvtx"],
        "cost.kernel-files": 2,
        "check.requires": ["einops"],
    }


@pytest.mark.parametrize(
    ("linked", "components"),
    [
        ('extra_link_args=["-lcuda"]', ["driver"]),
        ("libraries=['m', 'cuda']", ["driver"]),
        ('libraries=["cudart"], extra_link_args=["-lcudart"], device="cuda"', None),
    ],
)
def test_a_package_that_links_the_driver_gets_its_stub(tmp_path, linked, components):
    found = settings(tmp_path, {"setup.py": f"setup(ext_modules=[CUDAExtension({linked})])"})
    assert found.get("cuda.components") == components


def test_cmake_gets_its_targets_and_its_switch_for_cuda(tmp_path):
    files = {
        "pyproject.toml": '[build-system]\nrequires = ["scikit-build-core"]',
        "CMakeLists.txt": 'option(MY_CUDA "CUDA" OFF)\noption(MY_NATIVE "Tune" ON)',
    }
    found = settings(tmp_path, files)
    assert "cmake" in found["build.requires"]
    assert found["build.env.CMAKE_ARGS"].split() == [
        "-DCMAKE_CUDA_ARCHITECTURES=${archs_cmake}",
        "-DMY_CUDA=ON",
        "-DMY_NATIVE=OFF",
    ]


@pytest.mark.parametrize(
    "setup",
    [
        'needs = []\nneeds += more()\nsetup(install_requires=needs, keywords=["scatter"])',
        'setup(install_requires=open("requirements.txt").read().split())',
    ],
)
def test_a_requirement_is_never_guessed(tmp_path, setup):
    assert "check.requires" not in settings(tmp_path, {"setup.py": setup})


def test_what_a_package_imports_without_declaring_it_is_added_only_if_it_is_known(tmp_path):
    module = "import numpy\nimport stranger\nfrom torch_scatter import scatter\n"
    found = settings(tmp_path, {"setup.py": "setup(name='a')", "a/__init__.py": module})
    assert (found["check.requires"], found["check.needs"]) == (["numpy"], ["torch-scatter"])
