from cuwheels.build.compile import compile_settings
from cuwheels.context import Context
from cuwheels.plan.planner import Request, plan_named


def test_ptx_is_assembled_for_all_fixed_targets_whichever_gpus_were_asked_for():
    (plan,) = plan_named(Request(["torchao"], archs="9.0"), Context())
    assert [str(gpu) for gpu in compile_settings(plan).gpus] == ["9.0", "10.0", "12.0"]
