"""Picking the offered wheel that fits an environment."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from cuwheels.diagnose.findings import Finding, errors_in
from cuwheels.doctor.examining import judge_wheels
from cuwheels.doctor.fitting import why_not_installable
from cuwheels.doctor.offers import Offered
from cuwheels.doctor.setting import Setting
from cuwheels.errors import CheckFailed
from cuwheels.events import Events
from cuwheels.verify.subject import read_subject

MOST_DOWNLOADS = 4
MOST_EXPLAINED = 3


def choose(
    wanted: Requirement,
    offers: list[Offered],
    setting: Setting,
    loaded: list[Path],
    folder: Path,
    events: Events,
) -> tuple[Path, list[Finding]]:
    """Names and listings only order the wheels and rule some out. The binaries decide."""
    ordered = sorted(offers, key=lambda offer: _preference(offer, setting), reverse=True)
    refused, downloads = [], 0
    for offer in ordered:
        reasons = list(_known_reasons(offer, wanted, setting))
        if not reasons and (downloads < MOST_DOWNLOADS or offer.url.startswith("file:")):
            events.stage(f"check {offer.file}")
            path, downloads = offer.fetch(folder), downloads + 1
            ((_, findings),) = judge_wheels([read_subject(path, None)], setting, loaded)
            if not (reasons := [error.message for error in errors_in(findings)][:1]):
                return path, findings
            path.unlink()
        refused += [(offer.file, reasons)] if reasons else []
    nearest = sorted(refused, key=lambda pair: len(pair[1]))[:MOST_EXPLAINED]
    lines = [f"  {file}: {' '.join(reasons)}" for file, reasons in nearest]
    head = "No wheel of {} fits. The nearest:" if offers else "The index has no wheel of {}."
    command = setting.build_command(wanted.name)
    raise CheckFailed("\n".join([head.format(wanted.name), *lines]), f"To build one: {command}")


def _additions(version: Version) -> list[str]:
    """What a cuwheels tag has after its stack's part: a variant, or other targets."""
    match = re.search(r"\btorch\d[\w.]*?\.cu\d+\.(.+)", version.local or "")
    return match[1].split(".") if match else []


def _preference(offer: Offered, setting: Setting) -> tuple[object, ...]:
    """A wheel for this very torch first; then the newest; then the full one."""
    _, version, build, _ = parse_wheel_filename(offer.file)
    torch = Version(setting.torch.version) if setting.torch else Version("0")
    local = f"{version.local}."
    closeness = [f"torch{torch.public}." in local, f"torch{torch.major}.{torch.minor}" in local]
    return *closeness, Version(version.public), -len(_additions(version)), build


def _known_reasons(offer: Offered, wanted: Requirement, setting: Setting) -> Iterator[str]:
    _, version, _, tags = parse_wheel_filename(offer.file)
    if not wanted.specifier.contains(version, prereleases=True):
        yield f"It is not {wanted.specifier}."
    variants = [word for word in _additions(version) if not re.match(r"sm\d", word)]
    if variants and "+" not in str(wanted.specifier):
        yield f"It is the {variants[0]} variant, which you get by naming its whole version."
    if why := why_not_installable(tags, setting.environment):
        yield f"It is {why[1]}."
    entry, torch = offer.entry, setting.torch
    if (
        entry
        and entry.cuda
        and torch
        and torch.cuda
        and Version(entry.cuda).major != Version(torch.cuda).major
    ):
        yield f"It is for CUDA {entry.cuda}, and torch has {torch.cuda}."
    required, has = entry and entry.requires_torch, setting.environment.packages.get("torch")
    if required and has and not SpecifierSet(required).contains(has, prereleases=True):
        yield f"It requires torch{required}, not {has}."
    for gpu in map(str, setting.hardware.gpus):
        if entry and gpu in entry.gpus and entry.gpus[gpu].route == "none":
            yield f"It has no code for {gpu}."
