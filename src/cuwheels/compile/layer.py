"""Setting up the compile layer for one build."""

import json
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.compile import front
from cuwheels.compile.front.config import Config
from cuwheels.compile.peaks import GIB, Peaks
from cuwheels.compile.scheduler import Scheduler
from cuwheels.compile.server import StepServer
from cuwheels.compile.step_cache import StepCache
from cuwheels.files import file_digest, json_digest, write_script
from cuwheels.inputs.cuda_home import CUDA_TOOLS
from cuwheels.machine import Limits
from cuwheels.plan import Plan
from cuwheels.run.runner import FIXED_ROOT
from cuwheels.run.site import Site, site_packages


@contextmanager
def compile_layer(
    plan: Plan, site: Site, limits: Limits, cache: Cache, use_cache: bool = True
) -> Iterator[tuple[Site, StepServer]]:
    """Yield the site with the stand-ins switched on, and the server behind them."""
    digests = _tool_digests(site.host("cuda"))
    server = StepServer(
        Scheduler(limits.cores, limits.memory),
        Peaks(
            cache.folder("peaks") / f"{plan.name}.json",
            unknown=int(plan.recipe.cost.step_memory_gib * GIB),
        ),
        StepCache(cache.folder("steps")) if use_cache else None,
        digests,
    )
    # A socket's path may have only 108 bytes, so it cannot live in the cache.
    with tempfile.TemporaryDirectory(prefix="cuwheels-") as socket_folder:
        site = site.with_folder("socket", Path(socket_folder))
        if use_cache:
            site = site.with_folder("ccache", cache.folder("ccache"), writable=True)
            site = site.with_env(_ccache_env(site, digests))
        config = Config(
            socket=str(site.seen("socket") / "steps"),
            ccache=str(site.seen("tools") / "bin/ccache") if use_cache else None,
            libdevice_folder=str(site.seen("cuda") / "nvvm/libdevice"),
            nvcc_flags=list(plan.nvcc_flags),
            line_info=plan.recipe.cuda.line_info,
            seeded=plan.stack.nvcc_has_seed,
            host_flags=_path_maps(site),
            fixed_folders=_link_fixed_folders(site, plan.python),
            gencode=plan.gencode_flags if plan.recipe.cuda.replace_gencode else None,
            private_libstdcxx=not plan.recipe.is_torch,
        )
        env = {
            "CUWHEELS_FRONT": str(_install_front(site, config)),
            # More jobs than cores, so that a step is always ready when a core comes free.
            "MAX_JOBS": str(limits.cores + 2),
            "CMAKE_BUILD_PARALLEL_LEVEL": str(limits.cores + 2),
        }
        with server.listening(Path(socket_folder, "steps")):
            yield site.with_env(env), server


def _tool_digests(cuda_home: Path) -> dict[str, str]:
    digests = {Path(name).name: file_digest(cuda_home / real) for name, real in CUDA_TOOLS.items()}
    libdevice = map(file_digest, sorted(cuda_home.glob("nvvm/libdevice/*")))
    return digests | {"cicc": json_digest([digests["cicc"], *libdevice])}


def _ccache_env(site: Site, digests: dict[str, str]) -> dict[str, str]:
    # An installed folder's name is the digest of its locked packages.
    toolchain = json_digest([digests, site.host("tools").name, site.host("cuda").name])
    return {
        "CCACHE_DIR": str(site.seen("ccache")),
        "CCACHE_CONFIGPATH": "/dev/null",
        "CCACHE_TEMPDIR": str(site.seen("work") / "tmp"),
        "CCACHE_COMPILERCHECK": f"string:{toolchain}",
        "CCACHE_DEPEND": "1",
        "CCACHE_MAXSIZE": "20G",
        # Sources are unpacked afresh, and nothing edits them during a compile.
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
    }


def _path_maps(site: Site) -> list[str]:
    """Keep the host runner's own paths out of `__FILE__`, and so out of the wheel."""
    roles = () if site.runner.isolated else ("work", "python", "tools", "cuda", "prefix")
    return [
        f"-ffile-prefix-map={site.seen(role)}={FIXED_ROOT / role}"
        for role in roles
        if role in site.mounts
    ]


def _link_fixed_folders(site: Site, python: str) -> dict[str, str]:
    prefix = site.seen("python")
    links = {
        "site-packages": site_packages(prefix, python),
        "python-include": prefix / f"include/python{python}",
    }
    for name, target in links.items():
        (site.host("work") / name).unlink(missing_ok=True)
        (site.host("work") / name).symlink_to(target)
    return {str(target): str(site.seen("work") / name) for name, target in links.items()}


def _install_front(site: Site, config: Config) -> Path:
    """Copy the stand-ins' code into the work folder, and return the command that runs it."""
    here, there = site.host("work") / "front", site.seen("work") / "front"
    code = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(front.__file__).parent, here / "front", ignore=code, dirs_exist_ok=True)
    (here / "config.json").write_text(json.dumps(asdict(config)))
    (here / "__main__.py").write_text(
        f"from front.main import main\nmain({str(there / 'config.json')!r})\n"
    )
    write_script(here / "run", f'exec {shlex.join([str(site.python), "-IS", str(there)])} "$@"')
    return there / "run"
