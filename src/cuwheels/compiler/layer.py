"""Putting a workspace's compilers behind the cache and the scheduler."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from cuwheels.compiler import wrapper
from cuwheels.compiler.server import StepServer
from cuwheels.compiler.serving import NO_SERVICES, ServerSettings, Services, job_variables, serving
from cuwheels.compiler.wrapper.protocol import WrapperConfig
from cuwheels.context import Context
from cuwheels.envs.runners.runner import FIXED_ROOT
from cuwheels.envs.runners.workspace import Workspace, site_packages
from cuwheels.envs.toolchain import gcc_digest, tool_digests
from cuwheels.model.arch import Arch, names_of_code_for
from cuwheels.model.platforms import HOST_PLATFORM, Platform

# __TIMESTAMP__ would be the date of a generated file. This is the date of every unpacked source.
FIXED_TIMESTAMP = ('-D__TIMESTAMP__="Tue Jan  1 00:00:00 1980"', "-Wno-builtin-macro-redefined")


@dataclass(frozen=True, kw_only=True)
class CompileSettings(ServerSettings):
    """What the compile layer needs to know of one build."""

    python: str
    platform: Platform
    has_kernels: bool = True
    # The rest changes the compilers' flags, as `WrapperConfig` describes.
    nvcc_flags: Sequence[str] = ()
    seeded: bool = False
    line_info: bool = False
    gencode: list[str] | None = None
    ptx_from: dict[str, str] = field(default_factory=dict)
    own_ptx: Sequence[str] = ()
    cxx_standard: int | None = None
    private_libstdcxx: bool = True
    gpus: Sequence[Arch] = ()
    precompiled_headers: Sequence[Sequence[str]] = ()


@contextmanager
def compile_layer(
    settings: CompileSettings, workspace: Workspace, ctx: Context, services: Services = NO_SERVICES
) -> Iterator[tuple[Workspace, StepServer]]:
    """Yield the workspace with the wrappers switched on, and the server behind them."""
    with serving(settings, _tool_digests(settings, workspace), ctx, services) as (server, socket):
        workspace = workspace.with_dir("socket", socket.parent)
        workspace = _with_wrappers(workspace, _wrapper_config(settings, workspace, socket.name))
        yield workspace.with_env(job_variables(server, ctx.limits.cores)), server


def _tool_digests(settings: CompileSettings, workspace: Workspace) -> dict[str, str]:
    digests = tool_digests(workspace.host_path("cuda"))
    digests["host"] = gcc_digest(workspace.host_path("tools"))
    if settings.has_kernels:
        return digests
    # Other keys keep a result that has no kernels from being taken for a real one.
    return {tool: f"rehearsal {digest}" for tool, digest in digests.items()}


def _wrapper_config(settings: CompileSettings, workspace: Workspace, socket: str) -> WrapperConfig:
    prefix = workspace.mounts.get("prefix")
    return WrapperConfig(
        socket=str(workspace.container_path("socket") / socket),
        use_cache=settings.use_cache,
        libdevice_dir=str(workspace.container_path("cuda") / "nvvm/libdevice"),
        nvcc_flags=list(settings.nvcc_flags),
        line_info=settings.line_info,
        seeded=settings.seeded,
        host_flags=[*FIXED_TIMESTAMP, *_path_maps(workspace)],
        fixed_dirs=_link_fixed_dirs(workspace, settings.python),
        gencode=settings.gencode,
        baseline_marches=list(settings.platform.baseline_marches),
        private_libstdcxx=settings.private_libstdcxx,
        ptx_from=settings.ptx_from,
        own_ptx=list(settings.own_ptx),
        library_dirs=[str(prefix.inside / "lib")] if prefix else [],
        moved_dirs=_moved_dirs(workspace),
        cxx_standard=settings.cxx_standard,
        has_kernels=settings.has_kernels,
        is_partial=settings.should_compile is not None,
        code_for_gpus={gpu.digits: names_of_code_for(gpu) for gpu in sorted(settings.gpus)},
        precompiled_headers=list(map(list, settings.precompiled_headers)),
        precompiled_dir=str(workspace.container_path("work") / "precompiled"),
    )


def _path_maps(workspace: Workspace) -> list[str]:
    """Keep the host runner's own paths out of `__FILE__`, and so out of the wheel."""
    if workspace.runner.has_fixed_paths:
        return []
    return [
        f"-ffile-prefix-map={workspace.container_path(role)}={FIXED_ROOT / role}"
        for role in ("work", "python", "tools", "cuda", "prefix", "target")
        if role in workspace.mounts
    ]


def _moved_dirs(workspace: Workspace) -> dict[str, str]:
    """In a cross build, map the Python that runs the build script to the target's own."""
    native = workspace.container_path("python")
    target = workspace.target.inside
    return {} if native == target else {str(native): str(target)}


def _link_fixed_dirs(workspace: Workspace, python: str) -> dict[str, str]:
    prefix = workspace.target.inside
    links = {
        "site-packages": site_packages(prefix, python),
        "python-include": prefix / f"include/python{python}",
    }
    for name, target in links.items():
        (workspace.host_path("work") / name).unlink(missing_ok=True)
        (workspace.host_path("work") / name).symlink_to(target)
    return {
        str(target): str(workspace.container_path("work") / name) for name, target in links.items()
    }


def _with_wrappers(workspace: Workspace, config: WrapperConfig) -> Workspace:
    """Put the wrappers' code in the work directory, and run each command under their server."""
    outside = workspace.host_path("work") / "wrapper"
    inside = workspace.container_path("work") / "wrapper"
    bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        Path(wrapper.__file__).parent, outside / "wrapper", ignore=bytecode, dirs_exist_ok=True
    )
    (outside / "config.json").write_text(json.dumps(asdict(config)))
    (outside / "__main__.py").write_text(
        f"from wrapper.fork_server import main\nmain({str(inside)!r})\n"
    )
    if not (outside / "client").exists():
        gcc = workspace.container_path("tools") / f"bin/{HOST_PLATFORM.triplet}-gcc"
        workspace.run("The toolchain probe", gcc, "wrapper/client.c", "-o", "client", cwd="wrapper")
    return replace(workspace, launcher=(workspace.python, "-IS", inside))
