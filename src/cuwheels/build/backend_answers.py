"""Completing a drafted recipe with what the package's build backend says, in the sandbox."""

from dataclasses import replace
from email.parser import HeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from cuwheels.build.options import BuildOptions
from cuwheels.build.pipeline import choose_runner, open_workspace
from cuwheels.compiler.serving import Services
from cuwheels.context import Context
from cuwheels.envs.runners.runner import Runner
from cuwheels.errors import BadInput
from cuwheels.fetch.sources import fetch_source
from cuwheels.model.base import as_version
from cuwheels.model.lock import LOCK_DIR
from cuwheels.plan.drafts import Draft, reloaded
from cuwheels.plan.plan import Plan, make_plan
from cuwheels.plan.proofs import with_remembered_success
from cuwheels.plan.resolve import Build
from cuwheels.plan.source_tree.metadata import valid_requirements
from cuwheels.plan.source_tree.survey import survey_archive
from cuwheels.plan.text_files import read_toml
from cuwheels.util import remove_tree, write_atomically

# The two questions that an installer asks a build backend before it builds.
ASK_THE_BACKEND = """
import build, pathlib, shutil, sys
backend = build.ProjectBuilder(sys.argv[1])
pathlib.Path("build-requires").write_text("\\n".join(sorted(backend.get_requires_for_build("wheel"))))
if metadata := backend.prepare("wheel", "metadata"):
    shutil.copy(f"{metadata}/METADATA", "METADATA")
"""
FROM_BACKEND = "The recipe was drafted from the package's files and its build backend's answers."


def complete_draft(build: Build, options: BuildOptions, ctx: Context, services: Services) -> bool:
    """Complete a kept draft, unless that was done or it was edited. Return whether it changed."""
    plan = build.plan
    path = plan.recipe_file.path
    archive = fetch_source(plan.recipe.project, build.pin, ctx)
    found = survey_archive(archive, plan.pin.subdirectory, ctx)
    draft = Draft(plan.name, read_toml(path)["pin"][0], found)
    if path.read_text(encoding="utf-8") != draft.text:
        return False
    runner = choose_runner(build, options, ctx, services)
    draft = with_backends_answers(draft, build, runner, options, ctx)
    remove_tree(path.with_name(LOCK_DIR))
    write_atomically(path, replace(draft, proof=FROM_BACKEND).text.encode())
    return True


def planned_again(plan: Plan, ctx: Context) -> Plan:
    """The same plan for a draft as its file stands now."""
    fresh = make_plan(
        reloaded(plan.recipe_file),
        plan.stack_file,
        plan.gpu_request,
        plan.python,
        toolkit=plan.toolkit,
        variant=plan.variant,
        build_number=plan.build_number,
        platform=plan.platform,
    )
    return with_remembered_success(fresh, ctx)


def with_backends_answers(
    draft: Draft, build: Build, runner: Runner, options: BuildOptions, ctx: Context
) -> Draft:
    with open_workspace(build, runner, options, ctx) as workspace:
        ctx.events.stage("read metadata")
        command = workspace.python, "-c", ASK_THE_BACKEND, Path("src", build.pin.subdirectory)
        workspace.run("The package's metadata step", *command)
        asked = _answer(workspace.host_path("work") / "build-requires")
        answered = HeaderParser().parsestr(_answer(workspace.host_path("work") / "METADATA"))
    metadata = draft.found.metadata
    build_requires = [*metadata.build_requires, *valid_requirements(asked.splitlines())]
    metadata = replace(metadata, build_requires=list(dict.fromkeys(build_requires)))
    pin = draft.pin
    if answered["Name"]:
        if canonicalize_name(answered["Name"]) != draft.name:
            message = f"That source holds {answered['Name']}, not {draft.name}."
            raise BadInput(message, "Correct the name or the place.")
        requires = valid_requirements(answered.get_all("Requires-Dist", []))
        metadata = replace(metadata, requires=requires)
        version = as_version(answered["Version"] or "")
        if version and version.public != Version(str(pin["version"])).public:
            pin = pin | {"version": version.public}
    return replace(draft, pin=pin, found=replace(draft.found, metadata=metadata))


def _answer(path: Path) -> str:
    """Read a file that the build wrote, but no link: that could lead to the user's files."""
    if path.is_file() and not path.is_symlink():
        return path.read_text(errors="replace")
    return ""
