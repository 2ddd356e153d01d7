"""Judging how a package that is installed in a user's environment imports."""

import io
import re
from collections.abc import Iterator

from cuwheels.check.diagnose_linking import diagnose_linking
from cuwheels.check.distribution import Distribution
from cuwheels.check.logs.explain import explain_log
from cuwheels.check.smoke import NO_DRIVER
from cuwheels.check.user_target import UserTarget
from cuwheels.envs.userenv.environment import ImportResult
from cuwheels.model.findings import Code, Finding, errors_in

FIXED_BY_ANOTHER_BUILD = (Code.TORCH_ABI, Code.CXX11_ABI, Code.CUDA_RUNTIME, Code.GLIBC)
# The signatures whose own fix says which of NVIDIA's packages is at fault.
OF_NVIDIA = ("nvidia-library-missing", "nvidia-symbol-missing")


def check_import(dist: Distribution, env: UserTarget) -> Iterator[Finding]:
    """Judge how an installed package imported. Many go on without their libraries, and say so."""
    if errors_in(diagnose_linking(dist, env)):
        return  # the import would only repeat them
    result = env.imports.get(dist.name)
    if result is None:
        yield Finding(Code.IMPORT, f"{dist.name} was not imported.", "Fix torch.", "unknown")
    elif result.code and NO_DRIVER in result.output:
        message = f"{dist.name} cannot be imported without an NVIDIA driver."
        yield Finding(Code.IMPORT, message, "Check it where there is one.", "unknown")
    elif result.code:
        yield import_failure(dist.name, result, env.fix_for(dist))
    else:
        for each in explain_log(io.BytesIO(result.output.encode()), may_build=False):
            message = f"{dist.name} says: {each.text}"
            code = each.finding.code if each.is_known else Code.IMPORT
            yield Finding(code, message, each.finding.fix, "warning")


def import_failure(name: str, result: ImportResult, fix: str) -> Finding:
    first = next(iter(explain_log(io.BytesIO(result.output.encode()), may_build=False)), None)
    if result.code > 0 and first and first.is_known and first.finding.code != Code.MISSING_MODULE:
        message = f"{name} cannot be imported: {first.text}"
        if first.finding.code in FIXED_BY_ANOTHER_BUILD and first.signature not in OF_NVIDIA:
            advice = fix
        else:
            advice = first.finding.fix
        return Finding(first.finding.code, message, advice)
    lacking = re.search(r"No module named '(\w+)", result.summary)
    if lacking:
        fix = f"Install the package that provides {lacking[1]}."
    return Finding(Code.IMPORT, f"{name} cannot be imported: {result.summary}", fix)
