"""The compile stage: running a package's own build behind the compile layer."""

from pathlib import Path

from cuwheels.compiler.layer import CompileSettings
from cuwheels.compiler.server import StepServer
from cuwheels.context import Events, Progress
from cuwheels.envs.runners.workspace import Workspace
from cuwheels.plan.plan import Plan
from cuwheels.util import GIB

PROBE = """\
#include <string>
__global__ void fill(float *out) { out[threadIdx.x] = 1; }
std::string launch(float *out) {
    fill<<<1, 1>>>(out);
    return cudaGetErrorString(cudaGetLastError());
}
"""


def compile_settings(plan: Plan, has_kernels: bool = True) -> CompileSettings:
    cuda = plan.recipe.cuda
    words = [plan.name, plan.variant, "" if has_kernels else "rehearsal"]
    return CompileSettings(
        name=".".join(filter(None, words)),
        python=plan.python,
        platform=plan.platform,
        step_memory=int(plan.recipe.cost.step_memory_gib * GIB),
        shipped_costs=plan.recipe_file.path.parent / "costs",
        owner=None if plan.is_included_pin else plan.name,
        has_kernels=has_kernels,
        nvcc_flags=plan.nvcc_flags,
        seeded=plan.stack.nvcc_has_seed,
        line_info=cuda.line_info,
        gencode=plan.gencode_flags if cuda.replace_gencode else None,
        ptx_from={real.digits: virtual.digits for real, virtual in plan.ptx_from.items()},
        own_ptx=cuda.own_ptx,
        cxx_standard=plan.recipe.build.cxx_standard,
        private_libstdcxx=not plan.recipe.is_torch,
        gpus=[target.gpu for target in plan.targets],
        precompiled_headers=[text.split() for text in plan.recipe.build.precompiled_headers],
    )


def run_package_build(
    plan: Plan, workspace: Workspace, server: StepServer, events: Events, kernel_files: int | None
) -> list[Path]:
    """Return upstream's own wheels. `kernel_files` gives the progress display its total."""
    description = f"The build of {plan.name}"
    work = workspace.container_path("work")

    def tick() -> None:
        events.progress(_progress(plan, server, kernel_files))

    package = Path("src", plan.pin.subdirectory)
    if plan.before:
        (workspace.host_path("work") / "before.py").write_bytes(plan.before)
        workspace.run(
            description, workspace.python, work / "before.py", tick=tick, cwd=str(package)
        )
    command = ["-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"]
    command += ["--outdir", str(work / "raw")]
    directories = workspace.path_placeholders(plan.python)
    for setting in plan.recipe.build.settings:
        command.append(f"--config-setting={plan.expand(setting, directories)}")
    for project in plan.recipe.build.projects:
        workspace.run(description, workspace.python, *command, package / project, tick=tick)
    return sorted(workspace.host_path("work").glob("raw/*.whl"))


def probe_toolchain(plan: Plan, workspace: Workspace) -> None:
    """Compile one small kernel, so that a wrong toolchain, target or flag shows in seconds."""
    (workspace.host_path("work") / "probe.cu").write_text(PROBE)
    description = "The toolchain probe"
    nvcc = workspace.container_path("cuda") / "bin/nvcc"
    libraries = workspace.container_path("cuda") / "lib64"
    compile_flags = [*plan.gencode_flags, "-Xcompiler=-fPIC", "-MD", "-MF", "probe.d"]
    workspace.run(description, nvcc, *compile_flags, "-c", "probe.cu", "-o", "cuwheels-probe.o")
    link_flags = ["-shared", "-Wl,--no-undefined", f"-L{libraries}", "-lcudart"]
    workspace.run(
        description,
        workspace.env["CXX"],
        "cuwheels-probe.o",
        *link_flags,
        "-o",
        "cuwheels-probe.so",
    )


def _progress(plan: Plan, server: StepServer, kernel_files: int | None) -> Progress:
    stats = server.stats
    scheduler = server.scheduler
    done = stats.steps_run + stats.steps_cached
    total = None
    seconds_left = None
    if kernel_files:
        total = max(done, kernel_files * plan.steps_per_file)
        share = kernel_files / (plan.recipe.cost.kernel_files or kernel_files)
        expected = plan.cpu_minutes and plan.cpu_minutes * 60 * share
        cores = server.cluster.threads if server.cluster else 0
        seconds_left = stats.seconds_left(total, cores or scheduler.cores, expected)
    running, memory = scheduler.load()
    return Progress(
        done=done,
        total=total,
        cached=stats.steps_cached,
        running=running,
        memory_used=memory,
        memory_limit=scheduler.memory,
        seconds_left=seconds_left,
        host_files=stats.host_files,
        current_files=scheduler.current_files(),
    )
