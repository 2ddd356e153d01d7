"""Reading a package's build files, without running any of them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.context import Context
from cuwheels.fetch.local_tree import read_tree
from cuwheels.fetch.unpack import unpacked
from cuwheels.plan.source_tree.metadata import NOT_PACKAGED, Metadata, read_metadata, read_text

_VENDORED = {"third_party", "3rdparty", "thirdparty"}
_COMPILED = (".cu", ".c", ".cc", ".cpp", ".cxx")
_HEADERS = (".h", ".hpp", ".cuh")


@dataclass(frozen=True)
class Survey:
    metadata: Metadata
    variables: list[str]
    """The names in capitals that the build's scripts quote, which may be of variables."""
    imports: list[str]
    """The modules that setup.py imports."""
    package_imports: list[str]
    """The modules that the package's own Python files always import."""
    headers: list[str]
    """What the package's own C, C++ and CUDA files include."""
    uses_cmake: bool
    cmake_options: dict[str, bool]
    """Each with whether it is off by default."""
    has_fixed_targets: bool
    links_driver: bool
    asks_for_a_gpu: bool
    uses_torch: bool
    forces_old_cxx: bool
    builds_extensions: bool
    is_extension: bool
    """Whether its build runs nvcc, or compiles against torch."""
    has_sources: bool
    kernel_files: int
    names_kernel_files: bool
    """Whether its scripts name CUDA files, which may lie above its directory."""


def survey_archive(archive: Path, subdirectory: str, ctx: Context) -> Survey:
    """Survey a stored source. Its file's name says what it holds, so once is enough."""

    def read() -> Survey:
        with unpacked(archive, ctx, subdirectory) as tree:
            return survey(tree)

    return ctx.cache.remembered(["survey", archive.name, subdirectory], Survey, read)


def survey(tree: Path) -> Survey:
    metadata = read_metadata(tree)
    setup = read_text(tree / "setup.py")
    files = [p for p in read_tree(tree).files if p.relative_to(tree).parts[0] not in NOT_PACKAGED]
    first_party = [path for path in files if _VENDORED.isdisjoint(path.relative_to(tree).parts)]
    imports = _unique(r"(?m)^\s*(?:from|import) (\w+)", setup)
    imported = (
        path for name in imports for path in [*tree.glob(f"{name}/*.py"), tree / f"{name}.py"]
    )
    scripts = "\n".join([setup, *map(read_text, imported)])
    build = " ".join([scripts, *metadata.build_requires])
    cmake_lists = [path for path in first_party if path.name == "CMakeLists.txt"]
    uses_cmake = bool(cmake_lists and re.search(r"""["']cmake["']|scikit.build""", build))
    cmake = "\n".join(map(read_text, cmake_lists)) if uses_cmake else ""
    options = re.findall(r'option\(\s*(\w+)\s+"[^"]*"\s+([^\s)]+)', cmake)
    code = [path for path in first_party if path.suffix in (*_COMPILED, *_HEADERS)]
    modules = [p for p in first_party if p.suffix == ".py" and p.with_name("__init__.py").exists()]
    kernel_files = sum(path.suffix == ".cu" for path in first_party)
    builds_extensions = not setup or bool(re.search("Extension|ext_modules|cmdclass", scripts))
    headers = _found_in(code, r'#\s*include\s*[<"]([^>"]+)')
    includes_torch = any(header.startswith(("torch/", "ATen/")) for header in headers)
    finds_torch = bool(re.search(r"cpp_extension|find_package\(\s*Torch", scripts + cmake))
    compiles_against_torch = bool(re.search("(CUDA|Cpp)Extension", scripts))
    compiles_against_torch |= includes_torch and finds_torch
    calls_nvcc = kernel_files > 0 and (uses_cmake or bool(re.search("nvcc|meson", build)))
    return Survey(
        metadata=metadata,
        variables=_unique(r"""["']([A-Z][A-Z0-9]*_[A-Z0-9_]+)["']""", scripts),
        imports=imports,
        package_imports=_found_in(modules, r"(?m)^(?:from|import) (\w+)"),
        headers=headers,
        uses_cmake=uses_cmake,
        cmake_options={name: default == "OFF" for name, default in options},
        has_fixed_targets="arch=compute_" in scripts,
        links_driver=bool(re.search(r"""-lcuda\b|libraries\W+\[[^\]]*["']cuda["']""", scripts)),
        asks_for_a_gpu=bool(re.search(r"cuda\.(is_available|get_device_capability)", scripts)),
        uses_torch="torch" in " ".join([build, *always_required(metadata.requires or ())]),
        forces_old_cxx=bool(re.search(r"-std=c\+\+1[47]", scripts)),
        builds_extensions=builds_extensions,
        is_extension=builds_extensions and (compiles_against_torch or calls_nvcc),
        has_sources=any(path.suffix in _COMPILED for path in first_party),
        kernel_files=kernel_files,
        names_kernel_files=bool(re.search(r"""\.cu["']""", scripts)),
    )


def always_required(requirements: Iterable[str]) -> list[str]:
    """Drop whatever only an extra needs."""
    return [text for text in requirements if "extra" not in str(Requirement(text).marker)]


def without_torch(requirements: Iterable[str]) -> list[str]:
    """Also drop torch, which the stack decides."""
    kept = map(Requirement, always_required(requirements))
    return [str(each) for each in kept if canonicalize_name(each.name) != "torch"]


def _found_in(files: Iterable[Path], pattern: str) -> list[str]:
    return sorted({found for path in files for found in re.findall(pattern, read_text(path))})


def _unique(pattern: str, text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(pattern, text)))
