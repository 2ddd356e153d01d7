"""What a stand-in does in place of its tool."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from . import cubin, flags
from .config import Config
from .step import Step, parse_step
from .watch import run_watched
from .wire import Connection

# Tells the tools that nvcc starts which file they are working on.
SOURCE_VARIABLE = "CUWHEELS_SOURCE"


def main(config_file: str) -> None:
    config = Config(**json.loads(Path(config_file).read_text()))
    tool, *args = sys.argv[1:]
    os.environ.pop("CCACHE_DISABLE", None)  # it is meant for the build system's ccache
    name = Path(tool).name.removesuffix(".real").rpartition("-")[2]
    try:
        if name == "nvcc":
            code = _nvcc(tool, args, config)
        elif name in ("gcc", "g++"):
            code = _host_compiler(tool, args, config)
        else:
            libdevice = os.environ.get("NVVMIR_LIBRARY_DIR", config.libdevice_folder)
            is_known = Path(libdevice).resolve() == Path(config.libdevice_folder).resolve()
            step = parse_step(name, args) if is_known else None
            code = _scheduled(name, [tool, *args], step, config)
    except (ConnectionError, FileNotFoundError) as error:
        sys.exit(f"cuwheels: {name} was stopped: {error}")
    if code < 0:
        # Die as the tool did, so that nvcc reports the crash in its usual words.
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


def _nvcc(tool: str, args: list[str], config: Config) -> int:
    """nvcc itself only waits for other tools, so it needs no core."""
    # As arguments these reach ccache's key; in the environment they would not.
    before = shlex.split(os.environ.pop("NVCC_PREPEND_FLAGS", ""))
    after = shlex.split(os.environ.pop("NVCC_APPEND_FLAGS", ""))
    args = flags.nvcc_arguments([*before, *args, *after], config)
    os.environ[SOURCE_VARIABLE] = flags.source_of(args) or ""
    if config.share is None or not (source := flags.package_source(args)):
        return _whole_call(tool, args, config)
    if source not in config.share:
        _tell(config, "left out", source=source)
        output = str(flags.value_of(args, "-o", "--output-file"))
        return subprocess.call(["gcc", "-x", "c", "-c", os.devnull, "-o", output])
    if (code := _whole_call(tool, args, config)) == 0:
        _tell(config, "compiled", source=source)
    return code


def _whole_call(tool: str, args: list[str], config: Config) -> int:
    if not config.ccache or not _lists_its_headers(args):
        return subprocess.call([tool, *args], close_fds=False)
    with tempfile.NamedTemporaryFile() as statistics:
        env = dict(os.environ, CCACHE_COMPILERTYPE="nvcc", CCACHE_STATSLOG=statistics.name)
        # ccache's own rule takes -gencode for a debug flag, and misses nvcc's real ones. A needless
        # folder in the key would cost the reuse across Pythons, since its name holds their version.
        env["CCACHE_NOHASHDIR"] = "1"
        if flags.depends_on_working_folder(args):
            env["CCACHE_COMPILERCHECK"] += f" in {Path.cwd()}"
        code = subprocess.call([config.ccache, tool, *args], env=env)
        if b"direct_cache_hit" in Path(statistics.name).read_bytes():
            _tell(config, "skipped", steps=flags.device_step_count(args))
    return code


def _host_compiler(tool: str, args: list[str], config: Config) -> int:
    command = [tool, *flags.host_arguments(args, config), *config.host_flags]
    if SOURCE_VARIABLE in os.environ:
        return _scheduled("preprocess" if "-E" in args else "host", command, None, config)
    os.environ[SOURCE_VARIABLE] = flags.source_of(args) or flags.value_of(args, "-o") or ""
    if "-" in args or not os.environ[SOURCE_VARIABLE]:
        os.execv(tool, command)  # a question such as --version, or input that cannot be replayed
    if config.ccache and _lists_its_headers(args):
        command.insert(0, config.ccache)
    return _scheduled("host" if "-c" in args else "link", command, None, config)


def _lists_its_headers(args: list[str]) -> bool:
    """Without that list ccache would judge by one preprocessor pass, and nvcc makes several."""
    return bool({"-MD", "-MMD", "--generate-dependencies-with-compile"} & set(args))


def _scheduled(name: str, command: list[str], step: Step | None, config: Config) -> int:
    """Take the result from the cache, or run the command when the scheduler allows it."""
    server = _connect(config)
    server.send(
        "request",
        tool=name,
        source=Path(os.environ.get(SOURCE_VARIABLE, "")).name,
        target=flags.value_of(command, "-arch") or "",
        identity=step and step.identity(),
    )
    reply = server.receive()
    if step and reply["kind"] == "inputs":  # for another machine to run it
        inputs = {role: path.read_bytes() for role, path in step.inputs.items()}
        server.send("inputs", inputs, names=step.names())
        reply = server.receive()
    if step and reply["kind"] == "cached":
        step.restore(reply["files"])
        return _replay(reply["files"]["stdout"], reply["files"]["stderr"], 0)
    while True:
        outcome = run_watched(command, server)
        if outcome.code == 0 and cubin.has_cut_its_cubin_short(name, command):
            outcome = replace(outcome, code=1, stderr=cubin.CUT_SHORT)
        files = {}
        if step and outcome.code == 0 and all(path.is_file() for path in step.outputs.values()):
            files = {**step.collect(), "stdout": outcome.stdout, "stderr": outcome.stderr}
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
            return _replay(outcome.stdout, outcome.stderr + reply["text"].encode(), outcome.code)


def _tell(config: Config, kind: str, **fields: object) -> None:
    """Wait until it has been noted, since the build may end with this call."""
    server = _connect(config)
    server.send(kind, None, **fields)
    server.receive()


def _connect(config: Config) -> Connection:
    connected = socket.socket(socket.AF_UNIX)
    connected.connect(config.socket)
    return Connection(connected)


def _replay(stdout: bytes, stderr: bytes, code: int) -> int:
    for stream, content in ((sys.stdout, stdout), (sys.stderr, stderr)):
        stream.buffer.write(content)
        stream.flush()
    return code
