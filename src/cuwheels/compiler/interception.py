"""Putting the compilers that any command starts behind the cache and the scheduler."""

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.compiler import wrapper
from cuwheels.compiler.server import StepServer
from cuwheels.compiler.serving import ServerSettings, Services, job_variables, serving
from cuwheels.compiler.tool_identity import Environment, ToolIdentifier
from cuwheels.compiler.wrapper.protocol import FORK_SERVER_VARIABLE, WrapperConfig, listen, new_name
from cuwheels.compiler.wrapper.trace import TRACER_VARIABLE
from cuwheels.compiler.wrapper.users_tools import COMPILERS
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.util import file_digest

WRAPPER_DIR = Path(wrapper.__file__).parent
START_FORK_SERVER = """
import sys
sys.path.append(sys.argv[1])
from wrapper.fork_server import serve_users_tools
serve_users_tools(int(sys.argv[2]), sys.argv[3])
"""


@contextmanager
def intercepting(
    settings: ServerSettings, env: Environment, ctx: Context, services: Services
) -> Iterator[tuple[Environment, StepServer]]:
    """Yield `env` with what makes compilers hand their calls over, and the server behind them."""
    libraries = _preloaded_libraries(env, ctx.cache)
    name = new_name()
    with serving(settings, {}, ctx, services) as (server, socket):
        server.identifier = ToolIdentifier(ctx.cache)
        if set(str(libraries)) & set(" :"):  # they separate the entries of LD_PRELOAD
            socket.with_name("libraries").symlink_to(libraries)
            libraries = socket.with_name("libraries")
        added = {
            FORK_SERVER_VARIABLE: name,
            TRACER_VARIABLE: str(libraries / "tracer.so"),
            "LD_PRELOAD": f"{env.get('LD_PRELOAD', '')} {libraries}/preload.so".lstrip(),
            # A program with AddressSanitizer would refuse to start after another library.
            "ASAN_OPTIONS": f"verify_asan_link_order=0:{env.get('ASAN_OPTIONS', '')}",
        }
        with _fork_server(name, WrapperConfig(str(socket), settings.use_cache)):
            yield job_variables(server, ctx.limits.cores) | env | added, server


@contextmanager
def _fork_server(prefix: str, config: WrapperConfig) -> Iterator[None]:
    """It has its own session, so that Ctrl-C reaches only the command, which may outlive it."""
    place = os.getuid(), Path("/").stat().st_ino, Path("/proc/self/ns/mnt").stat().st_ino
    with listen("-".join(map(str, [prefix, *place]))) as listener:  # as preload.c names it
        arguments = [str(WRAPPER_DIR.parent), str(listener.fileno()), json.dumps(asdict(config))]
        process = subprocess.Popen(
            [sys.executable, "-IS", "-c", START_FORK_SERVER, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    with process:
        yield


def _preloaded_libraries(env: Environment, cache: Cache) -> Path:
    """Compile them once for this system, with the user's own C compiler."""

    def install(directory: Path) -> None:
        found = shutil.which("gcc", path=env.get("PATH"))
        compiler = [found] if found else shlex.split(env.get("CC") or "cc")
        for name in ("preload", "tracer"):
            options = ["-std=gnu11", "-shared", "-fPIC", "-O2", f'-DCOMPILERS="{COMPILERS}"']
            files = [f"{WRAPPER_DIR}/{name}.c", "-o", f"{directory}/{name}.so", "-ldl"]
            _compile([*compiler, *options, *files], env)

    sources = list(map(file_digest, sorted(WRAPPER_DIR.glob("*.[ch]"))))
    system = [platform.machine(), os.confstr("CS_GNU_LIBC_VERSION")]
    return cache.installed("preload", [sources, COMPILERS, system], install)


def _compile(command: list[str], env: Environment) -> None:
    fix = "Install gcc, or pass --stack to use a stack's compilers."
    try:
        subprocess.run(command, env=env, capture_output=True, check=True)
    except OSError:
        raise BadInput("There is no C compiler.", fix) from None
    except subprocess.CalledProcessError as error:
        message = f"{command[0]} cannot compile a C library:\n{os.fsdecode(error.stderr)}"
        raise BadInput(message, fix) from None
