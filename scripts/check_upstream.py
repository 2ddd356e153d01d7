"""Run the whole gate on upstream's wheels from PyPI, and compare it with the real loader.

That tests the gate on wheels that we did not build, and shows that a recipe's expected contents and
smoke test describe the real package. Every finding is printed. Upstream's wheels are not built as
ours are, so some have true findings; only a verdict that the real loader contradicts, a missing
file or a smoke test that fails makes this fail. `nox -s check-switches` is for the build commands.
"""

import os
import re
import sys
from dataclasses import dataclass, replace

from real_loader import really_load
from upstream_wheels import download

from cuwheels.cache import Cache
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_table, show_verdict
from cuwheels.diagnose.findings import Finding
from cuwheels.inputs.git import git
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.network import share_settings
from cuwheels.pipeline.prepare import new_log, start_runner, stub_for
from cuwheels.plan import GpuRequest, Selection, make_plan
from cuwheels.run.site import python_site
from cuwheels.run.workspace import work_folder
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.spec.pins import Pin
from cuwheels.verify.checks import (
    LockedTarget,
    check_binaries,
    install_for_checks,
    run_smoke_tests,
    with_stub,
)
from cuwheels.verify.running import run_gpu_check, run_smoke_test
from cuwheels.verify.subject import read_subject


@dataclass(frozen=True)
class Upstream:
    wheel: str
    gpus: str
    """Those that upstream built it for."""
    stack: str = DEFAULT_STACK
    """One with the torch that it was built for."""
    loads_on_its_stack: bool = True


TORCH_GPUS = "7.5 8.0 8.6 9.0 10.0 12.0"
UPSTREAM = {
    "vllm": Upstream("vllm 0.23.0", f"{TORCH_GPUS} 8.9", "torch2.11.0-cu130"),
    "triton": Upstream("triton 3.7.0", "8.0 8.6 8.9 9.0 10.0 12.0"),
    "torchao": Upstream("torchao 0.17.0", "9.0 10.0 12.0"),
    "torch": Upstream("torch 2.12.0", TORCH_GPUS),
    "torchvision": Upstream("torchvision 0.27.0", f"{TORCH_GPUS}+PTX"),
    "torchaudio": Upstream("torchaudio 2.11.0", f"{TORCH_GPUS}+PTX"),
    "bitsandbytes": Upstream("bitsandbytes 0.49.2", f"{TORCH_GPUS} 8.9"),
    "mslk": Upstream("mslk-cuda-nightly 2026.4.20", "8.0 9.0 10.0 12.0", loads_on_its_stack=False),
}
# Their patches are for a torch of another CUDA minor version.
ANOTHER_MINOR = 'import torch\ntorch.version.cuda = "13.3"\n'


def plan_as_upstream_built(recipe_file, upstream):
    stack_file = load_stack(upstream.stack)
    changes = {"cuda": "13.0", "torch_recipe": "torch" if recipe_file.recipe.is_torch else None}
    stack_file = replace(stack_file, stack=stack_file.stack.model_copy(update=changes))
    source = Selection(Pin.model_construct(version=upstream.wheel.split()[1]))
    gpus = GpuRequest(parse_archs(upstream.gpus), "PyPI")
    return make_plan(recipe_file, stack_file, gpus, "3.12", source)


def check(name, cache, display):
    """Return the verdict, and on how many libraries the real loader agrees and disagrees."""
    upstream, recipe_file = UPSTREAM[name], load_recipe(name)
    plan = plan_as_upstream_built(recipe_file, upstream)
    subject = read_subject(download(upstream.wheel, cache), plan)
    stack_file = load_stack(upstream.stack)
    locker = Locker(stack_file, cache, display)
    locks = None if plan.recipe.is_torch else locker.locks(recipe_file, "3.12")
    user = locks.environment("check") if locks else locker.python("3.12")
    # torch's recipe has no lock on this stack, so it borrows another's stub of the driver.
    stub = stub_for(plan, locks or locker.locks(load_recipe("vllm"), "3.12"), cache)
    target = LockedTarget(user, locker.toolchain(), stub)
    runner_name = os.environ.get("CUWHEELS_RUNNER", "auto")
    runner = start_runner(runner_name, stack_file, target.toolchain, cache, display)
    verdict, prefix = check_binaries([subject], target, runner, cache)
    with work_folder("upstream", True, cache, display) as work:
        site = python_site(runner, work, prefix, new_log(name, cache))
        site = with_stub(install_for_checks([subject], site, "3.12", cache), target.stub)
        # Unlike `verify`, also after errors: those may be in libraries that the package never uses.
        run_smoke_tests([subject], site, verdict)
        verdict.add("GPU check", subject.name, run_gpu_check(subject, site, []))
        agreement = compare_with_real_loader(subject, verdict, site)
        if plan.patches:
            verdict.add("patches", subject.name, check_patches(subject, site))
    return verdict, *agreement


def compare_with_real_loader(subject, verdict, site):
    agreed = disagreed = 0
    names, installed = subject.plan.recipe.wheel.loaded_first, site.seen("work") / "installed"
    first = [installed / b.path for b in subject.libraries if b.path.rpartition("/")[2] in names]
    for path, error in really_load(subject.libraries, site, first).items():
        is_refused = any(
            re.search(rf": {re.escape(path)}[ ,:]", finding.message) and finding.severity == "error"
            for finding in verdict.findings_of("linking")
        )
        if is_refused == bool(error):
            agreed += 1
        else:
            disagreed += 1
        if error or is_refused:
            show(f"The real loader on {path}: {error or 'it loads'}")
    return agreed, disagreed


def check_patches(subject, site):
    """The smoke test has to fail without them, and pass with them."""
    installed = site.host("work") / "installed"
    (installed / "sitecustomize.py").write_text(ANOTHER_MINOR)
    if not list(run_smoke_test(subject, site)):
        return [Finding("smoke-test", f"{subject.name} needs no patch.", "Take it out.")]
    for patch in subject.plan.patches:
        depth = "-p2" if b"--- a/src/" in patch.content else "-p1"
        git(installed, "apply", depth, stdin=patch.content).check_returncode()
    return list(run_smoke_test(subject, site))


def main():
    share_settings()
    columns, rows, has_failed = ("contents", "linking", "smoke test", "patches"), [], False
    for name in sys.argv[1:] or UPSTREAM:
        upstream = UPSTREAM[name]
        with Display() as display:
            display.stage(f"check {upstream.wheel}")
            verdict, agreed, disagreed = check(name, Cache.default(), display)
        show_verdict(verdict.findings, verdict.summary())
        status = {check.name: check.status for check in verdict.checks}
        needed = ["contents", "patches", *(["smoke test"] if upstream.loads_on_its_stack else [])]
        has_failed |= disagreed > 0 or any(status.get(each) == "failed" for each in needed)
        loader = f"{agreed} of {agreed + disagreed}"
        rows.append((upstream.wheel, *(status.get(column, "") for column in columns), loader))
    show_table([("wheel", *columns, "real loader agrees"), *rows], indent="")
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
