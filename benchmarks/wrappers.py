"""What the wrappers add to each call: many trivial C++ files, beside plain g++."""

import uuid

from benchmarks.sampling import plan_of, sample_workspace
from cuwheels.build.compile import compile_settings
from cuwheels.compiler.layer import compile_layer
from cuwheels.machine import cpu_seconds

FILES = 300


def wrapper_cost(ctx):
    """CPU seconds a call, plain, cold and warm. They include cuwheels' own process."""
    plan = plan_of("causal-conv1d")
    with sample_workspace(plan, [], ctx) as workspace:
        for n in range(FILES):
            text = f"// {uuid.uuid4()}\nint f{n}() {{ return {n}; }}\n"
            (workspace.host_path("work") / f"{n}.cpp").write_text(text)

        def cost(workspace, compiler):
            script = f"for n in {{0..{FILES - 1}}}; do {compiler} -fPIC -MMD -c $n.cpp; done"
            before = cpu_seconds()
            workspace.run("The benchmark", "bash", "-ec", script)
            return (cpu_seconds() - before) / FILES

        plain = cost(workspace, f"{plan.platform.triplet}-g++")
        with compile_layer(compile_settings(plan), workspace, ctx) as (wrapped, _):
            cold = cost(wrapped, "g++")
            warm = cost(wrapped, "g++")
    return plain, cold, warm
