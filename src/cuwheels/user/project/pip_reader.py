"""Asking uv what pip would install from requirements, a setup.py or an environment.yml."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from cuwheels.errors import BadInput
from cuwheels.plan.mirror import mirrored
from cuwheels.plan.source_tree.metadata import read_metadata
from cuwheels.user.project.files import read_project_text
from cuwheels.user.project.kept import is_our_links, unpinned_line
from cuwheels.user.project.reading import Choice, Question
from cuwheels.user.project.requirements_files import Line, expand_variables, read_lines

# Options of a file that uv obeys only on its command line, or there prefers to a user's mirror.
UV_OPTIONS = {
    "--index-url": "--default-index={}",
    "--pre": "--prerelease=allow",
    "--trusted-host": "--allow-insecure-host={}",
}
TORCH_ON_CONDA = ("pytorch", "pytorch-gpu", "pytorch-cpu")


@dataclass(frozen=True)
class CondaEnvironment:
    pip: list[str]
    conda: dict[str, str]
    """The version that is asked for each package, by its name."""
    variables: dict[str, object]

    @property
    def python(self) -> str | None:
        version = re.match(r"=+(3\.\d+)", self.conda.get("python", ""))
        return version[1] if version else None


def read_environment(path: Path) -> CondaEnvironment:
    try:
        document = yaml.safe_load(read_project_text(path))
        entries = list(document["dependencies"])
        pip = [
            str(line) for each in entries if isinstance(each, dict) for line in each["pip"] or ()
        ]
        variables = dict(document.get("variables") or {})
    except (yaml.YAMLError, LookupError, TypeError, ValueError, RecursionError) as error:
        fix = "Give a conda environment, with a list under `dependencies`."
        raise BadInput(f"{path} cannot be read: {error}", fix) from None
    specs = (each.rpartition("::")[2].replace(" ", "") for each in entries if isinstance(each, str))
    named = filter(None, (re.match(r"([\w.-]+)(.*)", spec) for spec in specs))
    return CondaEnvironment(pip, {match[1]: match[2] for match in named}, variables)


def read_conda_project(question: Question) -> list[Choice]:
    """Only its pip part is read."""
    path = question.project.file
    environment = read_environment(path)
    names_torch = any(re.match(r"torch($|[^\w.-])", line) for line in environment.pip)
    if environment.conda.keys() & set(TORCH_ON_CONDA) and not (names_torch or question.torch):
        raise BadInput(
            f"{path} takes torch from conda, and cuwheels builds for pip's builds of torch.",
            "Move torch under `pip:`, or name the one that you will use with --torch.",
        )
    return read_requirements(question, "\n".join(environment.pip))


def read_setup(question: Question) -> list[Choice]:
    extras = question.extras or read_metadata(question.project.directory).extras
    return _resolve(question, f".[{','.join(extras)}]" if extras else ".")


def read_requirements(question: Question, text: str | None = None) -> list[Choice]:
    if question.extras:
        raise BadInput(f"{question.project.file} has no extras.", "Leave out --extra.")
    return _resolve(question, text)


def _resolve(question: Question, text: str | None) -> list[Choice]:
    project = question.project
    ctx = question.resolver.ctx
    files = read_lines(project.file, text)
    lines = [line for each in files.values() for line in each]
    options = ["--index-strategy=unsafe-best-match"]  # as pip chooses
    for line in lines:
        name, value = line.option
        if name in UV_OPTIONS:
            options.append(UV_OPTIONS[name].format(expand_variables(value)))
        if line.build_options:
            ctx.events.warning(
                f"{line.path}, line {line.first + 1}: {line.build_options[0]} does not reach the "
                "build. A recipe takes such settings as `build.settings`."
            )
    indexes = [option for option in options if option.startswith("--default-index")]
    options = [option for option in options if option not in indexes] + indexes[-1:]
    ctx.require_network(f"What {project.file} lists")
    ctx.events.stage(f"resolve {project.file.name}")
    directories = {project.directory, *(path.parent for path in files)}
    with mirrored(directories, ctx) as mirror:
        # uv goes by the name of a file, and pip does not.
        main = project.file if project.kind == "requirements" else Path(f"{project.file}.txt")
        for path, each in files.items():
            mirror.write(main if path == project.file else path, _for_uv(each, question))
        arguments = [str(mirror.path(main)), "-", *options, *question.links]
        asked = "\n".join(question.torch_constraints)
        return [Choice(question.resolver.compile(arguments, project.directory, asked, mirror))]


def _for_uv(lines: list[Line], question: Question) -> str:
    """The file without our pins and pip's own options, and with each line in its place."""
    texts: list[str] = []
    for line in lines:
        texts += [""] * (line.first - len(texts))
        if is_our_links(line):
            continue
        if line.option[0] == "--editable":
            texts.append(f"-e {line.requirement_text}")
        elif line.requirement_text:
            texts.append(unpinned_line(line, question.kept))
        else:
            texts.append(line.text)
    return expand_variables("\n".join(texts) + "\n")
