"""Compiling one C or C++ file into an object, through the cache."""

import tempfile
from dataclasses import replace
from pathlib import Path

from .host_step import HostCall, host_step
from .precompiled import headers_for, precompiled_for
from .protocol import WrapperConfig
from .steps import cached, scheduled
from .watch import ToolResult


def compile_object(call: HostCall, config: WrapperConfig) -> ToolResult:
    """Preprocess for the key, then compile. If the first fails, gcc reports why as usual."""
    env = call.environment
    if not (config.use_cache or config.precompiled_headers):
        return scheduled("host", call.command, config, env=env)
    with tempfile.TemporaryDirectory() as scratch:
        text = scheduled("preprocess", call.preprocess_command, config, env=env, is_trial=True)
        step = None if text.code else host_step(call, text.stdout, Path(scratch, "read"))
        if step and (headers := headers_for(step, config)):
            step = replace(step, headers=headers)
            found = cached("host", step, config)
            if found:
                return found
            step = replace(step, precompiled=precompiled_for(step, text.stdout, config))
        del text  # it can be large, and this process may now wait for long
        return scheduled("host", step.command if step else call.command, config, step, env)
