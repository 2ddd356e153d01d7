"""Setting up the compile layer for one build."""

import json
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.compile import front
from cuwheels.compile.cluster import Cluster
from cuwheels.compile.front.config import Config
from cuwheels.compile.peaks import Peaks
from cuwheels.compile.remote import RemoteCache
from cuwheels.compile.scheduler import Scheduler
from cuwheels.compile.server import StepServer
from cuwheels.compile.step_cache import KINDS, StepCache
from cuwheels.files import if_killed, write_script
from cuwheels.inputs.cuda_home import tool_digests
from cuwheels.inputs.toolchain import gcc_digest
from cuwheels.limits import GIB
from cuwheels.machine import Limits
from cuwheels.plan import Plan
from cuwheels.run.runner import FIXED_ROOT
from cuwheels.run.site import Site, site_packages

# It would be a generated file's date. This is the date that every unpacked source has.
FIXED_TIMESTAMP = ('-D__TIMESTAMP__="Tue Jan  1 00:00:00 1980"', "-Wno-builtin-macro-redefined")


@dataclass(frozen=True)
class Helpers:
    """What other machines do for this build."""

    remote: RemoteCache | None = None
    cluster: Cluster | None = None
    share: list[str] | None = None
    """If given, other machines compile every CUDA file but these."""


ALONE = Helpers()


@contextmanager
def compile_layer(
    plan: Plan,
    site: Site,
    limits: Limits,
    cache: Cache,
    use_cache: bool = True,
    helpers: Helpers = ALONE,
) -> Iterator[tuple[Site, StepServer]]:
    """Yield the site with the stand-ins switched on, and the server behind them."""
    digests = tool_digests(site.host("cuda")) | {"host": gcc_digest(site.host("tools"))}
    caches = {kind: StepCache(cache.folder(kind), helpers.remote, kind) for kind in KINDS}
    server = StepServer(
        Scheduler(limits.cores, limits.memory),
        Peaks(
            cache.folder("peaks") / f"{plan.name}.json",
            unknown=int(plan.recipe.cost.step_memory_gib * GIB),
        ),
        caches if use_cache else {},
        digests,
        helpers.cluster,
    )
    # A socket's path may have only 108 bytes, so it cannot live in the cache.
    with (
        tempfile.TemporaryDirectory(prefix="cuwheels-") as socket_folder,
        if_killed("rm", "-r", socket_folder),
    ):
        site = site.with_folder("socket", Path(socket_folder))
        config = Config(
            socket=str(site.seen("socket") / "steps"),
            use_cache=use_cache,
            libdevice_folder=str(site.seen("cuda") / "nvvm/libdevice"),
            nvcc_flags=list(plan.nvcc_flags),
            line_info=plan.recipe.cuda.line_info,
            seeded=plan.stack.nvcc_has_seed,
            host_flags=[*FIXED_TIMESTAMP, *_path_maps(site)],
            fixed_folders=_link_fixed_folders(site, plan.python),
            gencode=plan.gencode_flags if plan.recipe.cuda.replace_gencode else None,
            private_libstdcxx=not plan.recipe.is_torch,
            ptx_from={real.digits: virtual.digits for real, virtual in plan.ptx_from.items()},
            share=helpers.share,
        )
        # More jobs than cores, so that a step is always ready when a core comes free.
        jobs = str(limits.cores + (helpers.cluster.threads if helpers.cluster else 0) + 2)
        env = {
            "CUWHEELS_FRONT": str(_install_front(site, config)),
            "MAX_JOBS": jobs,
            "CMAKE_BUILD_PARALLEL_LEVEL": jobs,
        }
        with server.listening(Path(socket_folder, "steps")):
            yield site.with_env(env), server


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
