"""Run the checks of recipes that have never been built on upstream's nearest wheels from PyPI.

That shows that the expected contents and the smoke test describe the real package. It says nothing
about the build commands: `nox -s check-switches` is for those.
"""

import sys
from dataclasses import dataclass, replace

from upstream_wheels import download

from cuwheels.cache import Cache
from cuwheels.cli.display import Display
from cuwheels.cli.output import show_findings, show_table
from cuwheels.diagnose.findings import Finding, errors_in
from cuwheels.inputs.git import git
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.network import share_settings
from cuwheels.inputs.toolchain import Installer
from cuwheels.pipeline.prepare import new_log, start_runner, stub_for
from cuwheels.plan import GpuRequest, Selection, make_plan
from cuwheels.run.site import python_site, site_packages
from cuwheels.run.workspace import work_folder
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.spec.pins import Pin
from cuwheels.verify.checks import install_for_checks, with_stub
from cuwheels.verify.linking import Libraries, check_linking
from cuwheels.verify.requirements import resolve_together
from cuwheels.verify.running import run_smoke_tests
from cuwheels.verify.subject import read_subject
from cuwheels.verify.targets import check_targets


@dataclass(frozen=True)
class Upstream:
    wheel: str
    gpus: str
    """Those that upstream built it for."""
    stack: str = DEFAULT_STACK
    """One with the torch that it was built for."""
    not_ours: tuple[str, ...] = (".libs/",)
    """Parts of the paths of binaries that our build does not make."""


TORCH_GPUS = "7.5 8.0 8.6 9.0 10.0 12.0"
UPSTREAM = {
    "vllm": Upstream("vllm 0.23.0", f"{TORCH_GPUS} 8.9", "torch2.11.0-cu130"),
    "triton": Upstream("triton 3.7.0", "8.0 8.6 8.9 9.0 10.0 12.0"),
    "torchao": Upstream("torchao 0.17.0", "9.0 10.0 12.0"),
    "torch": Upstream("torch 2.12.0", TORCH_GPUS),
    "torchvision": Upstream("torchvision 0.27.0", f"{TORCH_GPUS}+PTX"),
    "torchaudio": Upstream("torchaudio 2.11.0", f"{TORCH_GPUS}+PTX"),
    "bitsandbytes": Upstream(
        "bitsandbytes 0.49.2", f"{TORCH_GPUS} 8.9", not_ours=("cuda11", "cuda12", "rocm", "xpu")
    ),
    "mslk": Upstream("mslk-cuda-nightly 2026.4.20", "8.0 9.0 10.0 12.0"),
}
# Their patches are for a torch of another CUDA minor version.
ANOTHER_MINOR = 'import torch\ntorch.version.cuda = "13.3"\n'


def plan_as_upstream_built(recipe_file, upstream):
    stack_file = load_stack(upstream.stack)
    changes = {"cuda": "13.0", "torch_recipe": "torch" if recipe_file.recipe.is_torch else None}
    stack_file = replace(stack_file, stack=stack_file.stack.model_copy(update=changes))
    source = Selection(Pin.model_construct(version=upstream.wheel.split()[1]))
    return make_plan(
        recipe_file, stack_file, GpuRequest(parse_archs(upstream.gpus), "PyPI"), "3.12", source
    )


def check(name, cache, display):
    """Return the findings of the contents, the smoke test and the patches."""
    upstream, recipe_file = UPSTREAM[name], load_recipe(name)
    plan = plan_as_upstream_built(recipe_file, upstream)
    subject = read_subject(download(upstream.wheel, cache), plan)
    ours = [b for b in subject.binaries if not any(part in b.path for part in upstream.not_ours)]
    results = {"contents": list(check_targets(replace(subject, binaries=tuple(ours))))}

    stack_file = load_stack(upstream.stack)
    locker = Locker(stack_file, cache, display)
    locks = None if plan.recipe.is_torch else locker.locks(recipe_file, "3.12")
    user = locks.environment("check") if locks else locker.python("3.12")
    user, conflicts = resolve_together([subject], user, cache)
    runner = start_runner("auto", stack_file, locker.toolchain(), cache, display)
    prefix = Installer(cache, runner.seen_at).python(user)
    libraries = Libraries([subject], site_packages(prefix, "3.12"), prefix / "bin/python")
    linking = check_linking(replace(subject, binaries=tuple(ours)), libraries)
    unloadable = [f for f in linking if f.code in ("cuda-runtime", "torch-abi")]
    if obstacles := [*errors_in(conflicts), *unloadable]:
        return results | {"smoke test": [replace(f, severity="unknown") for f in obstacles]}
    with work_folder("upstream", True, cache, display) as work:
        site = python_site(runner, work, prefix, new_log(name, cache))
        site = install_for_checks([subject], site, "3.12", cache)
        site = with_stub(site, locks and stub_for(plan, locks, cache))
        results["smoke test"] = list(run_smoke_tests([subject], site))
        return results | ({"patches": check_patches(subject, site)} if plan.patches else {})


def check_patches(subject, site):
    """The smoke test has to fail without them, and pass with them."""
    installed = site.host("work") / "installed"
    (installed / "sitecustomize.py").write_text(ANOTHER_MINOR)
    if not list(run_smoke_tests([subject], site)):
        return [Finding("smoke-test", f"{subject.name} needs no patch.", "Take it out.")]
    for patch in subject.plan.patches:
        depth = "-p2" if b"--- a/src/" in patch.content else "-p1"
        git(installed, "apply", depth, stdin=patch.content).check_returncode()
    return list(run_smoke_tests([subject], site))


def verdict(findings):
    if findings is None:
        return ""
    is_unknown = any(finding.severity == "unknown" for finding in findings)
    return "FAILED" if errors_in(findings) else "unknown" if is_unknown else "passed"


def main():
    share_settings()
    columns, rows = ("contents", "smoke test", "patches"), []
    for name in sys.argv[1:] or UPSTREAM:
        with Display() as display:
            display.stage(f"check {UPSTREAM[name].wheel}")
            results = check(name, Cache.default(), display)
        show_findings(finding for findings in results.values() for finding in findings)
        rows.append((UPSTREAM[name].wheel, *(verdict(results.get(column)) for column in columns)))
    show_table([("wheel", *columns), *rows], indent="")
    return any("FAILED" in row for row in rows)


if __name__ == "__main__":
    sys.exit(main())
