"""Build vllm's own kernels with the vllm recipe, from sources that PyPI has.

The sdist of 0.23.0 is put into a git repository, as the real pin would arrive. Its external
projects are only on GitHub, so they are left out. CUTLASS is the 4.4.2 that vllm pins, from the
sdist of flashinfer 0.6.8. The options are those of `cuwheels build`, such as `--archs 7.5`.
"""

from cuwheels.fetch.sources import fetch_source
from cuwheels.fetch.unpack import unpack_source
from cuwheels.model.sources import Pin
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.util import remove_tree
from tests.oracles.repositories import build_edited, commit_all, copy_out_of

SDIST = Pin(
    version="0.23.0",
    sdist_sha256="760269db3d9611e12e524681df1bca0977d5d2f5fcb4481cc34d33efc4ae7ff5",
)
FLASHINFER = Pin(
    version="0.6.8",
    sdist_sha256="37b320efa00d8bf14a13f3a3bbc529faad171c47daa18bf381c892bee306d974",
)
# Each external project: the CMake targets that setup.py asks of it, and its files in the wheel.
LEFT_OUT = {
    "deepgemm": (["_deep_gemm_C"], ["vllm/third_party/deep_gemm/*"]),
    "flashmla": (
        ["_flashmla_C", "_flashmla_extension_C"],
        ["vllm/_flashmla_*.so", "vllm/third_party/flashmla/flash_mla_interface.py"],
    ),
    "qutlass": ([], []),
    "triton_kernels": (["triton_kernels"], ["vllm/third_party/triton_kernels/*"]),
    "vllm_flash_attn": (
        ["_vllm_fa2_C", "_vllm_fa3_C", "_vllm_fa4_cutedsl_C"],
        ["vllm/vllm_flash_attn/*/*", "vllm/vllm_flash_attn/*.so"],
    ),
}
# setup.py copies this directory without asking whether it exists.
EMPTY_TRITON_KERNELS = (
    "install(DIRECTORY DESTINATION vllm/third_party/triton_kernels COMPONENT triton_kernels)\n"
)
# Only what vllm reads of CUTLASS's own CMakeLists, which that sdist lacks.
CUTLASS_CMAKE = """\
set(CUTLASS_DIR ${CMAKE_CURRENT_SOURCE_DIR} CACHE PATH "")
set(CUTLASS_INCLUDE_DIR ${CUTLASS_DIR}/include CACHE PATH "")
set(CUTLASS_TOOLS_UTIL_INCLUDE_DIR ${CUTLASS_DIR}/tools/util/include CACHE PATH "")
"""
SMOKE = """\
import torch
import vllm
import vllm._C, vllm._C_stable_libtorch, vllm._moe_C, vllm.cumem_allocator, vllm.spinloop

assert vllm.__version__.partition("+")[0] == expected["version"], vllm.__version__
for op in ("rms_norm", "paged_attention_v1", "marlin_gemm", "cutlass_scaled_mm"):
    assert torch._C._dispatch_has_kernel_for_dispatch_key(f"_C::{op}", "CUDA"), op
for op in ("topk_softmax", "moe_wna16_marlin_gemm"):
    assert torch._C._dispatch_has_kernel_for_dispatch_key(f"_moe_C::{op}", "CUDA"), op
"""


def vllm_repository(tree, ctx):
    unpack_source(fetch_source("vllm", SDIST, ctx), (), tree)
    # Only an sdist has these.
    remove_tree(tree / "vllm.egg-info")
    for name in ("PKG-INFO", "setup.cfg", "vllm/_version.py"):
        (tree / name).unlink()
    projects = tree / "cmake/external_projects"
    assert {path.stem for path in projects.iterdir()} == set(LEFT_OUT)
    for name, (targets, _) in LEFT_OUT.items():
        text = "".join(f"add_custom_target({target})\n" for target in targets)
        text += EMPTY_TRITON_KERNELS if name == "triton_kernels" else ""
        (projects / f"{name}.cmake").write_text(text)
    return commit_all(tree)


def cutlass_repository(tree, ctx):
    copy_out_of("flashinfer-python", FLASHINFER, "3rdparty/cutlass", tree, ctx)
    # vllm's attention for 10.0 includes two examples, which only xformers' older copy has.
    older = tree.with_name("examples")
    pin = load_recipe("xformers").recipe.pin_for(load_stack(DEFAULT_STACK).stack)
    copy_out_of("xformers", pin, "third_party/cutlass/examples", older, ctx)
    for name in ("77_blackwell_fmha", "common"):
        (older / name).rename(tree / "examples" / name)
    (tree / "CMakeLists.txt").write_text(CUTLASS_CMAKE)
    return commit_all(tree)


def use_the_sdist(recipe, directory, ctx):
    """Take out what the shipped recipe says of the external projects."""
    vllm = directory / "vllm"
    cutlass = directory / "cutlass"
    pin = {"version": SDIST.version, "git": str(vllm), "commit": vllm_repository(vllm, ctx)}
    recipe["pin"] = [recipe["pin"][-1] | pin]
    recipe["source"] = [
        {"name": "cutlass", "git": str(cutlass), "ref": cutlass_repository(cutlass, ctx)}
    ]
    recipe["vendored"] = [each for each in recipe["vendored"] if each["name"] == "cutlass"]
    recipe["notes"] = [f"Left out: {', '.join(LEFT_OUT)}."]
    recipe["check"]["smoke"] = SMOKE
    wheel = recipe["wheel"]
    wheel["contents"] = [glob for glob in wheel["contents"] if glob.count("/") == 1]
    for name, (_, globs) in LEFT_OUT.items():
        wheel.setdefault("differences", {}).update(dict.fromkeys(globs, f"{name} is left out."))


if __name__ == "__main__":
    build_edited("vllm", use_the_sdist)
