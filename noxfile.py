"""Sessions. Each one only calls cuwheels or a standard tool; arguments go after `--`."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))
from bootstrap import ROOT, ensure_environment

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "tests"]
EXTRAS = {"s3://": "s3", "hf://": "hf", "--cluster": "cluster"}
# Files go out in their own order, so that the short unit tests fill the gap at the end.
TWO_WORKERS = ("-n2", "--dist=loadfile", "--no-loadscope-reorder")
# By name: what a check shows, and the module that runs it, with its arguments.
CHECKS = {
    "slow": ("The tests that take minutes each", ["pytest", *TWO_WORKERS, "-m", "slow"]),
    "image": ("The build image, with Docker", ["pytest", "-m", "image"]),
    "switches": (
        "Unbuilt recipes, on trees that demand their switches",
        ["pytest", "-m", "switches"],
    ),
    "cache": (
        "Warm and uncached builds after many random edits; a number picks others",
        ["pytest", "-n2", "tests/integration/test_random_edits.py"],
    ),
    "upstream": (
        "Every check on upstream's wheels, beside the real loader",
        ["tests.oracles.upstream"],
    ),
    "doctor": ("The doctor's verdicts, beside what really loads", ["tests.oracles.doctor"]),
    "reuse": ("That a kernel is compiled once for a whole matrix", ["tests.oracles.reuse"]),
    "vllm": ("vllm's own kernels, from its sdist", ["tests.oracles.vllm"]),
    "flash-attn-3": ("That recipe, on the copy in xformers' sdist", ["tests.oracles.flash_attn_3"]),
    "files": (
        "A wheel's files and kernels, beside those of upstream's wheel",
        ["tools.compare_files"],
    ),
    "fuzz": ("One of our parsers: archs, fatbin or log", ["tests.oracles.fuzz"]),
}


def run_python(session, *arguments, extra="nox"):
    # nox would otherwise kill the command half a second after Ctrl-C.
    python = ensure_environment(extra)
    session.run(python, *arguments, external=True, interrupt_timeout=30, terminate_timeout=30)


def run_cuwheels(session, *arguments):
    """What only a service or a cluster needs is installed when one is named."""
    settings = [value for name, value in os.environ.items() if name.startswith("CUWHEELS_")]
    given = " ".join([*session.posargs, *settings])
    extras = ["nox", *(extra for sign, extra in EXTRAS.items() if sign in given)]
    run_python(session, "-m", "cuwheels", *arguments, *session.posargs, extra=",".join(extras))


def add_build_session(recipe):
    def build(session):
        run_cuwheels(session, "build", recipe)

    build.__doc__ = f"Build and verify {recipe}."
    nox.session(name=f"build-{recipe.replace('-', '_')}")(build)


for path in sorted(ROOT.glob("recipes/*.toml")):
    add_build_session(path.stem)


@nox.session(name="build-all")
def build_all(session):
    """Build every recipe of a stack that is not up to date, and end with a table."""
    run_cuwheels(session, "build", "--all")


@nox.session
def release(session):
    """Build what is not yet published, verify it together, and publish it: `-- --to TARGET`."""
    run_cuwheels(session, "release")


@nox.session
def verify(session):
    """Verify the given wheels as one set; by default, each wheel in dist/ alone."""
    wheels = [[path] for path in sorted(ROOT.glob("dist/*/*.whl"))]
    for arguments in [session.posargs] if session.posargs or not wheels else wheels:
        run_python(session, "-m", "cuwheels", "verify", *arguments)


@nox.session(name="h100-kit")
def h100_kit(session):
    """Build a GPU kit for an H100 with torch 2.11.0 and Python 3.12; `-- RECIPE...` for fewer."""
    recipes = session.posargs or ["xformers", "causal-conv1d", "flash-attn"]
    out = Path("dist/h100")
    stack = "torch2.11.0-cu133"
    cuwheels = partial(run_python, session, "-m", "cuwheels")
    cuwheels("build", *recipes, f"--stack={stack}", "--archs=H100", f"--out={out}")
    wheels = sorted(out.glob(f"{stack}/*.whl"))
    cuwheels("gpu-kit", *wheels, f"--stack={stack}", f"--out={out / 'kit'}")


@nox.session
def image(session):
    """Build the image `cuwheels`; `-- --build-arg STACK=NAME` and the like go to the engine."""
    engine = os.environ.get("CUWHEELS_ENGINE") or ("docker" if shutil.which("docker") else "podman")
    options = [f"--file={ROOT / 'docker/Dockerfile'}", "--tag=cuwheels", *session.posargs]
    session.run(engine, "build", *options, ROOT, external=True)


@nox.session
def lint(session):
    """Run ruff on everything, and strict mypy and the import contract on the source."""
    run_python(session, "-m", "ruff", "check", extra="dev")
    run_python(session, "-m", "ruff", "format", "--check", extra="dev")
    run_python(session, "-m", "mypy", extra="dev")
    session.run(ensure_environment("dev").with_name("lint-imports"), "--no-logo", external=True)


@nox.session(name="pin-dependencies")
def pin_dependencies(session):
    """Write constraints.txt, the versions that ./nox installs; `-- --upgrade` moves them."""
    options = ["--universal", "--python-version=3.11", "--all-extras", "--no-annotate", "--quiet"]
    options += ["--custom-compile-command=./nox -s pin-dependencies", "-o", "constraints.txt"]
    run_python(session, "-m", "uv", "pip", "compile", "pyproject.toml", *options, *session.posargs)


@nox.session
def tests(session):
    """Run the tests; `-- tests/unit` runs only those that need no network or toolchain."""
    run_python(session, "-m", "pytest", *TWO_WORKERS, *session.posargs, extra="dev")


@nox.session
def check(session):
    """Run one of the long checks that `tests` leaves out: `-- NAME`. With no name, list them."""
    name, *arguments = session.posargs or [""]
    if name not in CHECKS:
        listed = "\n".join(f"  {each:14}{about}" for each, (about, _) in CHECKS.items())
        session.error(f"Name a check, as in `./nox -s check -- slow`:\n{listed}")
    if name == "cache":
        seed = arguments.pop() if arguments else "2"
        session.env.update(CUWHEELS_TEST_LENGTH="8", CUWHEELS_TEST_SEED=seed)
    extra = "dev,fuzz" if name == "fuzz" else "dev"
    run_python(session, "-m", *CHECKS[name][1], *arguments, extra=extra)


@nox.session(name="compare-kernels")
def compare_kernels(session):
    """Show that a recipe's patches leave its machine code as it is."""
    run_python(session, "-m", "tools.compare_kernels", *session.posargs)


@nox.session
def bench(session):
    """Run benchmarks: `-- NAME...`. `-- --help` lists them. The default ones take hours."""
    run_python(session, "-m", "benchmarks", *session.posargs)
