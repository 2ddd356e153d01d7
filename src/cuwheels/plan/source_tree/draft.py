"""The recipe's tables that follow from a survey, each line with its reason."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.model.components import COMPONENT_HEADERS, TORCHS_HEADERS
from cuwheels.model.packages import package_named
from cuwheels.model.recipe import BuildTable
from cuwheels.plan.source_tree.survey import Survey, without_torch

# By a pattern of its name: a variable's value, and why.
SWITCHES = {
    r"\w*FORCE_BUILD": ("TRUE", "Otherwise setup.py downloads a prebuilt wheel."),
    r"\w*FORCE_CUDA": ("1", "Otherwise the kernels are left out where there is no GPU."),
    r"\w+_(WITH|BUILD)_OPS": ("1", "Otherwise the operators may be left out."),
    r"\w+_ACCELERATOR": ("cuda", "Otherwise the build looks for a GPU to decide."),
    r"\w+_SKIP_CUDA_CHECK": ("1", "The toolkit may be a later minor version than torch's."),
    r"\w+_CUDA_ARCHS": ("${archs_digits}", "The package takes its targets from this."),
    r"(?!TORCH_)\w+_CUDA_ARCH(_LIST)?": (
        "${archs_torch}",
        "The package takes its targets from this.",
    ),
    r"(?!TORCH_)\w+_N_WORKERS": ("16", "cuwheels decides how many of these really run."),
}
# What packages often import without declaring it, and its name on PyPI. Any other name is not
# guessed, since it could be a stranger's package.
UNDECLARED = {
    "Cython": "cython",
    "einops": "einops",
    "numpy": "numpy",
    "packaging": "packaging",
    "psutil": "psutil",
    "pybind11": "pybind11",
    "scipy": "scipy",
    "tqdm": "tqdm",
}


@dataclass(frozen=True)
class Setting:
    table: str
    key: str
    value: object
    reason: str = ""


def settings_for(found: Survey) -> Iterator[Setting]:
    yield from _build_requirements(found)
    if found.uses_torch and found.forces_old_cxx:
        reason = "The build asks for an older standard than torch's headers need."
        yield Setting("build", "cxx-standard", 20, reason)
    if takes_version_from_git(found):
        reason = "The source has no .git directory."
        yield Setting("build.env", "SETUPTOOLS_SCM_PRETEND_VERSION", "${version}", reason)
    for name in found.variables:
        for pattern, (value, reason) in SWITCHES.items():
            if re.fullmatch(pattern, name):
                yield Setting("build.env", name, value, reason)
    if found.asks_for_a_gpu and not any(name.endswith("FORCE_CUDA") for name in found.variables):
        reason = "setup.py asks torch for a GPU. With this, torch reports the planned ones."
        yield Setting("build.env", "CUWHEELS_ASSUMED_GPUS", "${archs_torch}", reason)
    if found.uses_cmake:
        yield Setting("build.env", "CMAKE_ARGS", " ".join(_cmake_arguments(found)))
    directories = [path for header, path in TORCHS_HEADERS.items() if header in found.headers]
    if directories:
        yield Setting("build.env", "CPATH", ":".join(directories), "These headers come with torch.")
    if found.has_fixed_targets:
        reason = (
            "The build has its own list of targets. Take this out if a file needs a special one."
        )
        yield Setting("cuda", "replace-gencode", True, reason)
    components = {name for header, name in COMPONENT_HEADERS.items() if header in found.headers}
    if found.uses_cmake or found.links_driver:
        components.add("driver")
    if components:
        yield Setting("cuda", "components", sorted(components))
    if found.kernel_files:
        yield Setting("cost", "kernel-files", found.kernel_files)
    elif not found.names_kernel_files:
        yield Setting("cuda", "kernels", "none", "The source has no CUDA file.")
    if found.kernel_files and not found.uses_torch:
        reason = "It does not use torch, but needs `import torch` first for CUDA's libraries."
        yield Setting("wheel", "torch-abi", "exact", reason)
    yield from _check_requirements(found)


def _check_requirements(found: Survey) -> Iterator[Setting]:
    declared = [Requirement(text) for text in without_torch(found.metadata.requires or ())]
    known = {canonicalize_name(each.name) for each in declared}
    known.add(canonicalize_name(found.metadata.name or ""))
    imported = [name for name in found.package_imports if canonicalize_name(name) not in known]
    requires = [str(each) for each in declared if not each.url]
    requires += [UNDECLARED[name] for name in imported if name in UNDECLARED]
    if requires or found.metadata.requires is not None:
        yield Setting("check", "requires", requires)
    needs = [str(each) for each in declared if each.url]
    needs += [
        canonicalize_name(name) for name in imported if package_named(name).is_often_undeclared
    ]
    if needs:
        yield Setting(
            "check", "needs", needs, "The package imports these, so they are built first."
        )


def _build_requirements(found: Survey) -> Iterator[Setting]:
    usual = [*BuildTable().requires, "packaging"]
    reason = ""
    if found.uses_cmake:
        usual.append("cmake")
    if "pkg_resources" in found.imports:
        usual[0] = "setuptools<81"
        reason = "setup.py imports pkg_resources, which setuptools drops."
    usual += [UNDECLARED[name] for name in found.imports if name in UNDECLARED]
    declared = without_torch(found.metadata.build_requires)
    asked = {canonicalize_name(Requirement(text).name) for text in declared}
    added = [text for text in dict.fromkeys(usual) if Requirement(text).name not in asked]
    yield Setting("build", "requires", [*declared, *added], reason)


def takes_version_from_git(found: Survey) -> bool:
    names = (Requirement(text).name for text in found.metadata.build_requires)
    return any(canonicalize_name(name) == "setuptools-scm" for name in names)


def _cmake_arguments(found: Survey) -> Iterator[str]:
    yield "-DCMAKE_CUDA_ARCHITECTURES=${archs_cmake}"
    for name, is_off in found.cmake_options.items():
        if is_off and re.fullmatch(r"[A-Z]+_((WITH|USE|ENABLE)_)?CUDA", name):
            yield f"-D{name}=ON"
        elif re.fullmatch(r"[A-Z]+_NATIVE", name):  # -march=native
            yield f"-D{name}=OFF"
