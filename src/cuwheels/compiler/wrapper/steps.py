"""Asking the server for a step: its result from the cache, or a turn to run it."""

import os
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

from . import flags, trace
from .cuda_step import CUT_SHORT, CudaStep, has_cut_its_cubin_short
from .host_step import HostStep
from .protocol import Connection, Files, WrapperConfig
from .watch import ToolResult, run_watched

# These tell the tools that nvcc starts which file they are working on, and what it is for.
SOURCE_VARIABLE = "CUWHEELS_SOURCE"
TEST_VARIABLE = "CUWHEELS_COMPILER_TEST"


def describe_call(file: str | None, args: list[str]) -> None:
    os.environ[SOURCE_VARIABLE] = file or ""
    if flags.is_compiler_test(args):
        os.environ[TEST_VARIABLE] = "1"


def scheduled(
    name: str,
    command: list[str],
    config: WrapperConfig,
    step: CudaStep | HostStep | None = None,
    env: dict[str, str] | None = None,
    is_trial: bool = False,
) -> ToolResult:
    """Take the result from the cache, or run the command when the scheduler allows it."""
    identity = step and step.identity()
    server = _request("request", name, command, identity, config)
    reply = server.receive()
    if isinstance(step, CudaStep) and reply["kind"] == "inputs":  # for another machine to run it
        inputs = {role: path.read_bytes() for role, path in step.inputs.items()}
        server.send("inputs", inputs, names=step.names())
        reply = server.receive()
    if step and reply["kind"] == "cached":
        return _restored(name, step, reply["files"])
    if env is not None:
        env = env | config.tool_environment
    if name == "preprocess":
        env = trace.with_tracer(env)
    while True:
        outcome = run_watched(command, server, env, is_trial)
        if outcome.code == 0 and has_cut_its_cubin_short(name, command):
            outcome = replace(outcome, code=1, stderr=CUT_SHORT)
        files = _result(step, identity, outcome) if step and outcome.code == 0 else None
        server.send(
            "finished",
            files,
            succeeded=outcome.code == 0,
            killed=outcome.killed,
            peak_memory=outcome.peak_memory,
            cpu_seconds=outcome.cpu_seconds,
        )
        reply = server.receive()
        if reply["kind"] != "run":
            trace.note(trace.STEP if files or name == "preprocess" else trace.UNTRACEABLE, [name])
            return replace(outcome, stderr=outcome.stderr + reply["text"].encode())


def cached(name: str, step: HostStep, config: WrapperConfig) -> ToolResult | None:
    """Take the result from the cache, if it is there."""
    reply = _request("lookup", name, step.command, step.identity(), config).receive()
    return _restored(name, step, reply["files"]) if reply["kind"] == "cached" else None


def tell(
    config: WrapperConfig, kind: str, files: Files | None = None, **fields: object
) -> dict[str, Any]:
    """Send the server a fact and wait for its answer, since the build may end with this call."""
    server = _connect(config)
    server.send(kind, files, **fields)
    return server.receive()


def refuse(message: str) -> int:
    return replay(ToolResult(1, b"", os.fsencode(f"cuwheels: {message}\n")))


def replay(outcome: ToolResult) -> int:
    for stream, content in ((sys.stdout, outcome.stdout), (sys.stderr, outcome.stderr)):
        stream.buffer.write(content)
        stream.flush()
    return outcome.code


def _request(
    kind: str, name: str, command: list[str], identity: object, config: WrapperConfig
) -> Connection:
    server = _connect(config)
    server.send(
        kind,
        tool=name,
        tool_digest=config.tool_digest,
        path=os.environ.get(SOURCE_VARIABLE, ""),
        target=flags.value_of(command, "-arch") or "",
        identity=identity,
        is_compiler_test=TEST_VARIABLE in os.environ,
    )
    return server


def _restored(name: str, step: CudaStep | HostStep, files: Files) -> ToolResult:
    step.restore(files)
    trace.note(trace.STEP, [name])
    return ToolResult(0, files["stdout"], files["stderr"])


def _result(step: CudaStep | HostStep, identity: object, outcome: ToolResult) -> Files | None:
    """The files to cache; None if an input changed while the tool ran, or an output is missing."""
    with suppress(FileNotFoundError):
        files = step.collect() if step.identity() == identity else None
        if files:
            return {**files, "stdout": outcome.stdout, "stderr": outcome.stderr}
    return None


def _connect(config: WrapperConfig) -> Connection:
    connected = socket.socket(socket.AF_UNIX)
    connected.connect(config.socket)
    return Connection(connected)
