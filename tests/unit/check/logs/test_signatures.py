"""Each signature explains its log and not its near miss, and suggests only what would run."""

import io
import re
import shlex
import tomllib
from pathlib import Path

import pytest
from support.commands import in_process
from support.environments import described_environment
from support.projects import ROOT

from cuwheels.check.logs.advice import Phrases
from cuwheels.check.logs.explain import explain_log
from cuwheels.check.logs.signature import Role, signatures
from cuwheels.cli import make_app

CASES = {
    name: case
    for path in Path(__file__).with_name("cases").glob("*.toml")
    for name, case in tomllib.loads(path.read_text()).items()
}
SIGNATURES = {signature.name: signature for signature in signatures()}
PREFIXES = [
    "(EngineCore_DP0 pid=7) ERROR 01-30 13:26:29 [core.py:946] ",
    "(APIServer pid=1) (Worker_TP0 pid=9) ",
    "[rank3]: ",
    "#12 34.56 ",
    "1240.3 ",
    "vllm-server-1  | ",
    "2025-03-15T22:55:58.520532 - ",
    "2025-03-15 22:55:58,520 - app.main - INFO - ",
    "2026-01-01T00:00:00.000000000Z stderr F ",
    "Jan  5 10:00:00 host python[77]: ",
    "node-03: ",
    "10.0.0.2: [rank8]: ",
    "[1,0]<stderr>:",
    "> ",
    "E   ",
]


def explained(text):
    return explain_log(io.BytesIO(text.encode()))


def test_every_signature_has_a_case():
    assert len(SIGNATURES) == len(signatures())
    assert CASES.keys() == SIGNATURES.keys()


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_explains_its_log_and_nothing_else_does(name):
    (found,) = explained(CASES[name]["log"])
    assert found.signature == name
    assert CASES[name]["says"] in f"{found.finding.message} {found.finding.fix}"
    is_warning = SIGNATURES[name].role in (Role.WARNING, Role.NOTICE)
    assert found.finding.severity == ("warning" if is_warning else "error")


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_passes_over_its_near_miss(name):
    assert name not in [each.signature for each in explained(CASES[name]["miss"])]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_launchers_prefix_changes_no_answer(prefix):
    def signature_of(log):
        prefixed = "".join(f"{prefix}{line}\n" for line in log.splitlines())
        return next((each.signature for each in explained(prefixed)), None)

    errors = [name for name, each in SIGNATURES.items() if each.role <= Role.WRAPPER]
    assert [name for name in errors if signature_of(CASES[name]["log"]) != name] == []


def test_no_hint_is_so_short_that_most_lines_have_it():
    assert [hint for each in signatures() for hint in each.hints if len(hint) < 6] == []


def test_every_placeholder_has_a_value():
    for signature in signatures():
        groups = re.findall(r"\?P<(\w+)>", " ".join([*signature.patterns, signature.near]))
        texts = signature.cause + signature.fix + signature.windows + signature.macos
        for name in re.findall(r"\{(\w+)\}", texts):
            assert name in groups or hasattr(Phrases, name), signature.name


def suggested_commands():
    """Each with the torch that its log names, or else one that its advice allows."""
    found = set()
    for case in CASES.values():
        torch = re.search(r"(?:version\W*|you have )(2\.\d+\.\d)\+cu(\d\d)(\d)", case["log"])
        build = (torch[1], f"{torch[2]}.{torch[3]}") if torch else ("2.12.0", "13.0")
        for each in explained(case["log"]):
            commands = re.findall(r"(?:`|\$\(|: )cuwheels ([^`)]+)", each.finding.fix)
            found |= {(command, *build) for command in commands}
    return sorted(found)


def test_every_suggested_command_is_accepted(tmp_path):
    commands = suggested_commands()
    assert {command.split()[0] for command, *_ in commands} == {"build", "doctor", "env", "matrix"}
    for command, torch, cuda in commands:
        venv = tmp_path / f"{torch}-{cuda}"
        if not venv.exists():
            version = f"{torch}+cu{cuda.replace('.', '')}"
            described_environment(venv, version, version, cuda)
        command = re.sub(r"/path/to/source/of/\S+", str(ROOT / "tests/projects/tiny"), command)
        verb, *words = shlex.split(command.replace("PYTHON", str(venv)))
        make_app().parse_args([verb, *words], exit_on_error=False)
        if verb == "build":
            result = in_process("plan", *(word for word in words if word != "--install"))
            assert result.code == 0, (command, result.stderr)
        elif verb == "matrix":
            assert in_process(verb, *words, "--json").json["pairings"], command
