"""Writing down what went into a wheel."""

import hashlib
import re
from pathlib import Path
from urllib.parse import urlsplit

from cuwheels.model.facts import release_of
from cuwheels.model.lock import CondaPackage, Locks, PypiPackage
from cuwheels.model.record import Record, SourceRecord, TorchBuild
from cuwheels.model.sources import Pin, TreePin
from cuwheels.plan.resolve import Build

NOT_FOR_BUILDING = ("sandbox", "emulator", "system")


def make_record(build: Build, torch: TorchBuild) -> Record:
    plan = build.plan
    return Record(
        recipe=plan.name,
        version=plan.version,
        stack=re.sub(r"[^A-Za-z0-9_.+-]|^[.+-]", "_", plan.stack_file.name),
        platform=plan.platform.name,
        python=plan.python,
        cuda=plan.stack.cuda,
        torch=torch,
        source=_source_record(build.pin, plan.source.label),
        patches={patch.name: hashlib.sha256(patch.content).hexdigest() for patch in plan.patches},
        patches_left_out=plan.source.unfit_patches,
        targets=tuple(map(str, plan.targets)),
        env=plan.build_env,
        nvcc_flags=plan.nvcc_flags,
        line_info=plan.recipe.cuda.line_info,
        conda=_conda_packages(build.locks),
        pypi=_pypi_packages(build.locks),
        variant=plan.variant,
        sources=build.extra_sources,
        before=hashlib.sha256(plan.before).hexdigest() if plan.before else "",
        build_number=plan.build_number,
        ptx_from={str(real): str(virtual) for real, virtual in plan.ptx_from.items()},
        own_ptx=plan.recipe.cuda.own_ptx if plan.ptx_from else (),
        settings=tuple(map(plan.expand, plan.recipe.build.settings)),
        build_platform=build.locks.toolchain.build_platform or "",
    )


def torch_of(build: Build, site_packages: Path) -> TorchBuild:
    """Describe the torch that the wheel is built against, or that it is."""
    plan = build.plan
    if plan.recipe.is_torch:
        cuda = release_of(plan.stack.cuda)
        return TorchBuild(version=plan.version, cuda=cuda, commit=build.pin.commit)
    return TorchBuild.parse((site_packages / "torch/version.py").read_text(), site_packages)


def _conda_packages(locks: Locks) -> dict[str, tuple[CondaPackage, ...]]:
    groups = dict(sorted(locks.toolchain.conda.items()))
    for group in NOT_FOR_BUILDING:
        groups.pop(group, None)
    if locks.recipe.conda.get("build"):
        groups["build"] = locks.recipe.conda["build"]
    if locks.toolkit.conda:
        groups["cuda"] = locks.toolkit.conda
    if locks.native:
        groups["native-python"] = locks.native.interpreter
    groups["python"] = locks.base.interpreter
    return groups


def _pypi_packages(locks: Locks) -> dict[str, tuple[PypiPackage, ...]]:
    groups = {}
    if locks.native:
        groups["native-cuda"] = locks.toolkit.native_programs
        groups["native"] = locks.native.packages
    if locks.toolkit.pypi:
        groups["cuda"] = locks.toolkit.pypi
    groups["build"] = locks.environment("build").packages
    return groups


def _source_record(pin: Pin, label: str) -> SourceRecord:
    if pin.sdist_sha256:
        commit = pin.commit if isinstance(pin, TreePin) else None
        return SourceRecord(
            version=pin.version,
            sdist_sha256=pin.sdist_sha256,
            commit=commit,
            subdirectory=pin.subdirectory,
            label=label,
        )
    # A local path or a login belongs to the builder, and stays out of the wheel.
    url = urlsplit(pin.git or "")
    public = None
    if url.netloc:
        public = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    return SourceRecord(
        version=pin.version,
        git=public,
        commit=pin.commit,
        subdirectory=pin.subdirectory,
        label=label,
    )
