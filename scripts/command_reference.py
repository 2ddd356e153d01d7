"""The text of docs/commands.md, which is also what --help prints."""

import inspect
import textwrap
from typing import Literal, get_args, get_origin

from cuwheels.cli.commands import COMMANDS, app

WIDTH = 88
HEAD = "# Commands\n\nThis page is generated from the code. `--help` prints its sections.\n"
EXAMPLES = [
    "cuwheels build flash-attn --env .venv/bin/python --install",
    'cuwheels plan causal-conv1d --archs "8.6 9.0"',
    "cuwheels doctor",
]


def command_reference():
    commands = {name: app[name] for name in sorted(COMMANDS)}
    about = "Reproducible source builds of PyTorch and CUDA wheels."
    examples = "\n".join(["Examples:", *(f"  {line}" for line in EXAMPLES)])
    sections = {"cuwheels": ["Usage: cuwheels COMMAND", about, listing(commands), examples]}
    for name, command in commands.items():
        inner = {n: command[n] for n in command if not n.startswith("-")}
        sections[f"cuwheels {name}"] = section(f"cuwheels {name}", command, inner)
        for word, each in inner.items():
            sections[f"cuwheels {name} {word}"] = section(f"cuwheels {name} {word}", each, {})
    blocks = {name: "\n\n".join(filter(None, parts)) for name, parts in sections.items()}
    return HEAD + "".join(f"\n## {name}\n\n```text\n{text}\n```\n" for name, text in blocks.items())


def section(name, command, inner):
    about, _, example = inspect.cleandoc(command.help).partition("\n\nExample: ")
    usage, rows = ["Usage:", name, *["[COMMAND]"] * bool(inner)], []
    for argument in command.assemble_argument_collection():
        if argument.show and argument.parse:
            label = label_of(argument)
            usage += [label] * (argument.required or not label.startswith("-"))
            rows += [(label, text)] if (text := meaning_of(argument)) else []
    usage += ["[OPTIONS]"] * any(label.startswith("-") for label, _ in rows)
    example = example and f"Example:\n  {example.strip('`')}"
    return [" ".join(usage), textwrap.fill(about, WIDTH), listing(inner), columns(rows), example]


def label_of(argument):
    if not argument.name.startswith("-"):
        label = argument.name + "..." * argument.is_var_positional()
        return label if argument.required else f"[{label}]"
    return argument.name if argument.hint is bool else f"{argument.name} VALUE"


def meaning_of(argument):
    parts, default = [argument.parameter.help], argument.field_info.default
    if get_origin(argument.hint) is Literal:
        parts.append(f"One of {', '.join(get_args(argument.hint))}.")
    if default and default is not inspect.Parameter.empty:
        parts.append(f"Default: {default}.")
    parts += [f"Or set {variable}." for variable in argument.parameter.env_var or ()]
    return " ".join(filter(None, parts))


def listing(commands):
    return columns([(name, each.help.partition("\n")[0]) for name, each in commands.items()])


def columns(rows):
    indent = max((len(label) for label, _ in rows), default=0) + 4
    wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent=" " * indent, break_on_hyphens=False)
    return "\n".join(wrapper.fill(f"  {label}".ljust(indent) + text) for label, text in rows)
