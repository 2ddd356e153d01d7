"""Writing a first recipe for an ordinary torch extension."""

import re
import tempfile
from dataclasses import dataclass, replace
from email.parser import HeaderParser
from pathlib import Path

import tomli_w
from packaging.utils import canonicalize_name

from cuwheels.build.options import BuildOptions
from cuwheels.build.pipeline import choose_runner, open_workspace
from cuwheels.build.rehearse import Rehearsal, rehearse
from cuwheels.context import Context
from cuwheels.errors import BadInput, BuildFailed, CheckFailed
from cuwheels.fetch.git import export_ref, list_tags
from cuwheels.fetch.http import newest_of, released_versions
from cuwheels.fetch.sources import download_sdist, stored_path
from cuwheels.fetch.unpack import unpack_source
from cuwheels.model.base import as_version
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.plan.catalog import StackFile, load_recipe, recipe_names, user_dir
from cuwheels.plan.locker import Locker
from cuwheels.plan.plan import make_plan
from cuwheels.plan.resolve import Build, resolve_plan
from cuwheels.plan.source_tree.draft import Setting, settings_for
from cuwheels.plan.source_tree.survey import Survey, survey, without_torch
from cuwheels.plan.targets import GpuRequest
from cuwheels.util import write_atomically

TomlTable = dict[str, object]
# The two questions that an installer asks a build backend before it builds.
ASK_THE_BACKEND = """
import build, pathlib, shutil
backend = build.ProjectBuilder("src")
pathlib.Path("build-requires").write_text("\\n".join(sorted(backend.get_requires_for_build("wheel"))))
if metadata := backend.prepare("wheel", "metadata"):
    shutil.copy(f"{metadata}/METADATA", "METADATA")
"""
NO_SMOKE_TEST = """\
# With no `smoke` under [check], the test loads every native library in the wheel.
"""


@dataclass(frozen=True)
class Draft:
    name: str
    pin: TomlTable
    found: Survey
    proof: str = "The recipe was drafted from the package's build files."

    @property
    def text(self) -> str:
        top: TomlTable = {"format": 1, "name": self.name}
        if self.found.version_file:
            top["version-file"] = self.found.version_file
        tables = {"[pin]": tomli_w.dumps(self.pin)}
        proof = Setting("proof", "level", "not yet built"), Setting("proof", "detail", self.proof)
        for each in (*settings_for(self.found), *proof):
            lines = f"# {each.reason}\n" if each.reason else ""
            lines += tomli_w.dumps({each.key: each.value})
            tables[each.table] = tables.get(each.table, "") + lines
        sections = [f"[{name}]\n{lines}" for name, lines in tables.items()]
        return "\n".join([NO_SMOKE_TEST + tomli_w.dumps(top), *sections])


def write_new_recipe(draft: Draft, out: Path | None, stack_file: StackFile, ctx: Context) -> Path:
    """Write and lock the recipe, by default among the user's own. It never replaces another."""
    path = (out or user_dir("recipes")).absolute() / f"{draft.name}.toml"
    if path.exists() or (out is None and draft.name in recipe_names()):
        existing = path if path.exists() else load_recipe(draft.name).path
        raise BadInput(f"{existing} already exists.", "Use it, or choose another --out.")
    write_atomically(path, draft.text.encode())
    ctx.events.note(f"Wrote {path}. Read it before you build.")
    locker = Locker(stack_file, HOST_PLATFORM, ctx, refresh_stale=True)
    locker.locks(load_recipe(str(path)), stack_file.stack.pythons[0])
    return path


def try_recipe(
    draft: Draft,
    path: Path,
    stack_file: StackFile,
    gpus: GpuRequest,
    options: BuildOptions,
    ctx: Context,
) -> Rehearsal:
    """Complete the recipe with what its build backend says, and then rehearse a sample."""

    def resolved() -> Build:
        plan = make_plan(load_recipe(str(path)), stack_file, gpus)
        return resolve_plan(plan, ctx, refresh_stale=True)

    try:
        draft = _with_backends_answers(draft, resolved(), options, ctx)
        write_atomically(path, draft.text.encode())
        build = resolved()
        rehearsal = rehearse(build, replace(options, sample=1), ctx)
    except (BuildFailed, CheckFailed) as failure:
        failure.fix += f"\nEdit {path}, and try it with `cuwheels build {path} --sample 1`."
        raise
    targets = ", ".join(target.sm for target in build.plan.targets)
    proof = f"One file of each kind was rehearsed{targets and f' for {targets}'}."
    write_atomically(path, replace(draft, proof=proof).text.encode())
    return rehearsal


def _with_backends_answers(
    draft: Draft, build: Build, options: BuildOptions, ctx: Context
) -> Draft:
    runner = choose_runner(build, options, ctx)
    if not runner.hides_network():
        raise BadInput(
            "--run runs the package's code, and no runner here keeps it from the network.",
            "Use a machine with Docker, Podman or user namespaces, or leave out --run.",
        )
    with open_workspace(build, runner, options, ctx) as workspace:
        ctx.events.stage("read metadata")
        workspace.run("The package's metadata step", workspace.python, "-c", ASK_THE_BACKEND)
        asked = _answer(workspace.host_path("work") / "build-requires")
        metadata = _answer(workspace.host_path("work") / "METADATA")
    found = draft.found
    needed = dict.fromkeys([*found.build_requires, *without_torch(asked.splitlines())])
    requires = without_torch(HeaderParser().parsestr(metadata).get_all("Requires-Dist", []))
    found = replace(
        found, build_requires=[*needed], requires=requires if metadata else found.requires
    )
    return replace(draft, found=found)


def _answer(path: Path) -> str:
    """Read a file that the build wrote, but no link: that could lead to the user's files."""
    if path.is_file() and not path.is_symlink():
        return path.read_text(errors="replace")
    return ""


def draft_recipe(source: str, ref: str | None, ctx: Context) -> Draft:
    """Draft a recipe for a PyPI name or a git URL."""
    ctx.events.stage(f"read {source}")
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as scratch:
        is_name = re.fullmatch(r"[A-Za-z0-9][\w.-]*", source)
        if is_name:
            pin, archive = _from_pypi(source, ref, ctx)
        else:
            pin, archive = _from_git(source, ref, Path(scratch))
        unpack_source(archive, (), Path(scratch, "tree"))
        found = survey(Path(scratch, "tree"))
    version = pin.get("version") or found.version or as_version(str(pin.get("tag")))
    if not found.name or not version:
        raise BadInput(
            f"No {'version' if found.name else 'package name'} was found in {source}.",
            "Write the recipe by hand: docs/recipes.md has a short example.",
        )
    if is_name:
        _require_code(f"The sdist of {source} {version}", found)
    if found.repository and "git" not in pin:
        pin["git"] = found.repository  # for --ref
    return Draft(canonicalize_name(found.name), {"version": str(version)} | pin, found)


def _require_code(sdist: str, found: Survey) -> None:
    from_git = f"`cuwheels new {found.repository or 'URL'}`"
    if not found.builds_extensions:
        raise BadInput(
            f"{sdist} compiles nothing when it is built.",
            f"pip can install it as it is. If its repository has CUDA code, use that: {from_git}.",
        )
    if not found.has_sources:
        raise BadInput(
            f"{sdist} holds no CUDA or C++ source.", f"Start from its repository: {from_git}."
        )


def _from_pypi(name: str, ref: str | None, ctx: Context) -> tuple[TomlTable, Path]:
    version = ref or newest_of(released_versions(name, "sdist"))
    digest = version and download_sdist(name, version, None, ctx)
    if not digest:
        raise BadInput(
            f"The package index has no sdist of {name}{f' {ref}' if ref else ''}.",
            "Check the name, or give the URL of its git repository.",
        )
    return {"version": version, "sdist-sha256": digest}, stored_path(digest, ctx)


def _from_git(url: str, ref: str | None, scratch: Path) -> tuple[TomlTable, Path]:
    url = str(Path(url).absolute()) if Path(url).exists() else url
    tags = list_tags(url, scratch)
    ref = ref or newest_of(tags) or "HEAD"
    commit = export_ref(url, ref, scratch / "source.tar")
    tag = next((tag for tag in (ref, f"v{ref}") if tag in tags), None)
    pin: TomlTable = {"git": url}
    if tag:
        pin["tag"] = tag
    else:
        pin["unreleased"] = True
    pin["commit"] = commit
    return pin, scratch / "source.tar"
