"""Reading logs as `explain` does."""

import io

from cuwheels.check.logs.explain import explain_log


def codes(log):
    return [each.finding.code for each in explain_log(io.BytesIO(log))]
