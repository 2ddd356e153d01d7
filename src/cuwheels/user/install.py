"""Picking the published wheel that fits a user's environment, and installing it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from cuwheels.build.dist import report_beside
from cuwheels.check.checker import check
from cuwheels.check.distribution import read_wheel
from cuwheels.check.remedies import build_advice
from cuwheels.check.tags import why_not_installable
from cuwheels.check.user_target import UserTarget, user_target
from cuwheels.context import Context, Events
from cuwheels.envs.userenv.environment import UserEnv, probing
from cuwheels.envs.userenv.install import install_in
from cuwheels.errors import BadInput, CheckFailed
from cuwheels.fetch.http import download, local_path, project_files, read_url
from cuwheels.machine import Hardware
from cuwheels.model.findings import Finding, errors_in
from cuwheels.model.listing import LISTING_FILE, IndexEntry, read_listing
from cuwheels.model.local_tag import LocalTag
from cuwheels.plan.catalog import load_recipe, recipe_names
from cuwheels.user.doctor import check_hardware
from cuwheels.util import one_line, without_logins

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

MOST_DOWNLOADS = 4
MOST_EXPLAINED = 3


@dataclass(frozen=True)
class AvailableWheel:
    file: str
    url: str
    sha256: str | None
    entry: IndexEntry | None = None
    """What a site's listing says, which can rule the wheel out with no download."""
    yanked: str | None = None
    """The reason, which may be empty."""

    def fetch(self, directory: Path, events: Events) -> Path:
        path = directory / self.file
        digest = download(self.url, path, self.file, events)
        if self.sha256 not in (None, digest):
            raise CheckFailed(
                f"The sha256 of {self.file} is {digest}, but its index says {self.sha256}.",
                "Nothing was installed. Try again, and then tell whoever publishes it.",
            )
        return path


def install_packages(
    names: Sequence[str], index: str, user: UserEnv, hardware: Hardware, ctx: Context
) -> tuple[list[str], list[Finding]]:
    """Return the file names of the wheels that were installed, and any warnings about them."""
    wanted = [requirement for name in names for requirement in _requirements(name)]
    user.cuda_torch()
    wheels = []
    findings = list(check_hardware(hardware))
    with (
        probing(user) as probe,
        tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as scratch,
    ):
        failure = probe.failure
        if failure:
            raise BadInput(f"torch cannot be imported: {failure.summary}", "Run `cuwheels doctor`.")
        env = user_target(user, probe, hardware, ctx)
        for each in wanted:
            wheel, warnings = _choose(each, _available(index, each.name), env, Path(scratch))
            wheels.append(wheel)
            findings += warnings
        ctx.events.stage(f"install into {user.executable}")
        install_in(user, wheels, ctx)
    return [wheel.name for wheel in wheels], findings


def _requirements(text: str) -> list[Requirement]:
    """A recipe may give several wheels, under other names than its own."""
    try:
        asked = Requirement(text)
    except InvalidRequirement:
        raise BadInput(f"'{text}' is not a package.", "Write it like flash-attn==2.8.3.") from None
    name = canonicalize_name(asked.name)
    wheel_names: Sequence[str] = [name]
    if name in recipe_names():
        wheel_names = load_recipe(name).recipe.wheel_names
    tagged, *beside = wheel_names
    return [Requirement(f"{tagged}{asked.specifier}"), *map(Requirement, beside)]


def _available(index: str, project: str) -> list[AvailableWheel]:
    """The wheels of a project that a site, a plain index or a directory has."""
    base = index.rstrip("/")
    if "://" not in index:
        base = Path(index).expanduser().absolute().as_uri()
    directory = local_path(base) if base.startswith("file:") else None
    if directory:
        is_index = directory.is_dir()
    else:
        is_index = base.startswith(("http://", "https://"))
    if not is_index:
        raise BadInput(f"{without_logins(index)} is no directory or URL.", "Check --index.")
    content = read_url(f"{base}/{LISTING_FILE}", "the index")
    # A plain index may answer with the page of a project by that name.
    if content and (directory or b'"wheels"' in content[:4096]):
        entries = read_listing(content, without_logins(index)).wheels
        found = [
            AvailableWheel(e.file, e.url or f"{base}/{quote(e.path)}", e.sha256, e, e.yanked)
            for e in entries
        ]
    else:
        if directory:
            found = _in_dir(directory)
        else:
            found = _on_index(base, project)
    return [each for each in found if _project_of(each.file) == project]


def _in_dir(directory: Path) -> list[AvailableWheel]:
    wheels = sorted([*directory.glob("*.whl"), *directory.glob("*/*.whl")])
    return [
        AvailableWheel(wheel.name, wheel.as_uri(), report_beside(wheel).get("sha256"))
        for wheel in wheels
    ]


def _on_index(base: str, project: str) -> list[AvailableWheel]:
    return [
        AvailableWheel(file.filename, file.url, file.digests.get("sha256"), yanked=_yank_of(file))
        for file in project_files(project, "wheel", base)
    ]


def _yank_of(file: "DistributionPackage") -> str | None:
    return (file.yanked_reason or "") if file.is_yanked else None


def _project_of(file: str) -> str | None:
    with suppress(InvalidWheelFilename):
        if Path(file).name == file:
            return parse_wheel_filename(file)[0]
    return None


def _choose(
    wanted: Requirement,
    offers: list[AvailableWheel],
    env: UserTarget,
    directory: Path,
) -> tuple[Path, list[Finding]]:
    """Names and listings only order the wheels and rule some out. The binaries decide."""
    ordered = sorted(offers, key=lambda offer: _preference(offer, env), reverse=True)
    refused = []
    withdrawn = []
    downloads = 0
    for offer in ordered:
        reasons = list(_known_reasons(offer, wanted, env))
        if offer.yanked is not None:
            if not reasons:
                reason = one_line(offer.yanked).rstrip(".") or "no reason was given"
                withdrawn.append(f"{offer.file} was withdrawn: {reason}.")
            continue
        if not reasons and (downloads < MOST_DOWNLOADS or offer.url.startswith("file:")):
            env.ctx.events.stage(f"check {offer.file}")
            path = offer.fetch(directory, env.ctx.events)
            downloads += 1
            dists = [read_wheel(path)]
            findings = check(dists, replace(env, added=dists)).findings
            reasons = [error.message for error in errors_in(findings)][:1]
            if not reasons:
                for line in withdrawn[:1]:
                    env.ctx.events.warning(f"{line} Taking {offer.file} in its place.")
                return path, findings
            path.unlink()
        if reasons:
            refused.append((offer.file, reasons))
    if withdrawn:
        fix = "Building the same version would give the same wheel. Wait for a new one, or build "
        fix += f"another version, as with `cuwheels build {wanted.name}==VERSION`."
        raise CheckFailed("\n".join(withdrawn[:MOST_EXPLAINED]), fix)
    nearest = sorted(refused, key=lambda pair: len(pair[1]))[:MOST_EXPLAINED]
    lines = [f"  {file}: {' '.join(reasons)}" for file, reasons in nearest]
    head = "The index has no wheel of {}."
    if refused:
        head = "No wheel of {} fits. The nearest:"
    advice = build_advice(wanted.name, env.setup)
    raise CheckFailed("\n".join([head.format(wanted.name), *lines]), advice)


def _preference(offer: AvailableWheel, env: UserTarget) -> tuple[object, ...]:
    """A wheel for this very torch first; then the newest; then the full one."""
    _, version, build, _ = parse_wheel_filename(offer.file)
    torch = Version(env.torch.version) if env.torch else Version("0")
    local = f"{version.local}."
    closeness = [f"torch{torch.public}." in local, f"torch{torch.major}.{torch.minor}" in local]
    tag = LocalTag.of(version)
    suffixes = tag.suffixes if tag else []
    # A commit's label keeps its place among the releases, as it does for pip.
    plain = str(version).removesuffix("".join(f".{word}" for word in suffixes))
    return *closeness, Version(plain), -len(suffixes), build


def _known_reasons(offer: AvailableWheel, wanted: Requirement, env: UserTarget) -> Iterator[str]:
    _, version, _, tags = parse_wheel_filename(offer.file)
    if not wanted.specifier.contains(version, prereleases=True):
        yield f"It is not {wanted.specifier}."
    tag = LocalTag.of(version)
    if tag and tag.torch and tag.variant and "+" not in str(wanted.specifier):
        yield f"It is the {tag.variant} variant, which you get by naming its whole version."
    why = why_not_installable(tags, env)
    if why:
        yield f"It is {why[1]}."
    if offer.entry:
        yield from _listed_reasons(offer.entry, env)


def _listed_reasons(entry: IndexEntry, env: UserTarget) -> Iterator[str]:
    cuda = env.torch.cuda if env.torch else None
    if entry.cuda and cuda and Version(entry.cuda).major != Version(cuda).major:
        yield f"It is for CUDA {entry.cuda}, and torch has {cuda}."
    required = entry.requires_torch
    torch = env.packages.get("torch")
    if required and torch and not SpecifierSet(required).contains(torch, prereleases=True):
        yield f"It requires torch{required}, not {torch}."
    for gpu in map(str, env.hardware.gpus):
        if gpu in entry.gpus and entry.gpus[gpu].route == "none":
            yield f"It has no code for {gpu}."
