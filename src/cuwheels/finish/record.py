"""Writing a build's record, and reading one back."""

import hashlib
import re
from pathlib import Path
from urllib.parse import urlsplit

from packaging.version import InvalidVersion, Version
from pydantic import ValidationError

from cuwheels.binary.wheel import Wheel
from cuwheels.errors import BadInput
from cuwheels.limits import TEXT_FILE
from cuwheels.plan import Plan
from cuwheels.spec.facts import release_of
from cuwheels.spec.lock import Locks
from cuwheels.spec.pins import Pin
from cuwheels.spec.record import RECORD_FILE, Record, Source, TorchBuild
from cuwheels.spec.stack import PLATFORM


def make_record(plan: Plan, locks: Locks, torch: TorchBuild) -> Record:
    tools = {
        group: used for group, used in sorted(locks.toolchain.conda.items()) if group != "sandbox"
    }
    extra_tools, toolkit = locks.recipe.conda.get("build"), locks.toolkit
    tools |= {"build": extra_tools} if extra_tools else {}
    tools |= {"cuda": toolkit.conda} if toolkit.conda else {}
    return Record(
        recipe=plan.name,
        version=plan.version,
        stack=re.sub(r"[^A-Za-z0-9_.+-]|^[.+-]", "_", plan.stack_file.name),
        platform=PLATFORM,
        python=plan.python,
        cuda=plan.stack.cuda,
        torch=torch,
        source=_source(plan.pin, plan.source.label),
        patches={p.name: hashlib.sha256(p.content).hexdigest() for p in plan.patches},
        targets=tuple(map(str, plan.targets)),
        env=plan.build_env,
        nvcc_flags=plan.nvcc_flags,
        line_info=plan.recipe.cuda.line_info,
        conda={**tools, "python": locks.base.interpreter},
        pypi=({"cuda": toolkit.pypi} if toolkit.pypi else {})
        | {"build": locks.environment("build").packages},
        variant=plan.variant,
        sources=plan.source.extras,
        before=hashlib.sha256(plan.before).hexdigest() if plan.before else "",
        build_number=plan.build_number,
        ptx_from={str(real): str(virtual) for real, virtual in plan.ptx_from.items()},
        settings=tuple(map(plan.expand, plan.recipe.build.settings)),
    )


def read_record(wheel: Wheel) -> Record | None:
    content = wheel.metadata_file(RECORD_FILE, TEXT_FILE)
    try:
        return None if content is None else Record.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise BadInput(
            f"{wheel.path}: cannot read {RECORD_FILE}: {key}: {problem['msg']}.",
            "If a newer cuwheels built the wheel, upgrade; otherwise the wheel is damaged.",
        ) from None


def torch_of_build(plan: Plan, site_packages: Path) -> TorchBuild:
    if plan.recipe.is_torch:
        cuda = release_of(plan.stack.cuda)
        return TorchBuild(version=plan.version, cuda=cuda, commit=plan.pin.commit)
    return installed_torch(site_packages)


def installed_torch(site_packages: Path) -> TorchBuild:
    text = (site_packages / "torch/version.py").read_text()
    values = dict(re.findall(r"^(\w+)(?::[^=]+)? = ['\"](.*)['\"]$", text, re.MULTILINE))
    try:
        Version(values.get("__version__", ""))
    except InvalidVersion:
        raise BadInput(f"The torch in {site_packages} gives no version.", "Reinstall it.") from None
    return TorchBuild(
        version=values["__version__"], cuda=values.get("cuda"), commit=values.get("git_version")
    )


def _source(pin: Pin, label: str) -> Source:
    if pin.sdist_sha256:
        return Source(version=pin.version, sdist_sha256=pin.sdist_sha256, label=label)
    # A local path or a login belongs to the builder, and stays out of the wheel.
    url = urlsplit(pin.git or "")
    public = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl() if url.netloc else None
    return Source(version=pin.version, git=public, commit=pin.commit, label=label)
