"""Forking a wrapper for each compiler call that client.c or preload.c hands over.

A fork needs no start-up, and shares most of its memory with the other wrappers.
"""

import fcntl
import gc
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from .main import run_tool, warm_up
from .protocol import FORK_SERVER_VARIABLE, WrapperConfig, listen, new_name
from .steps import refuse
from .users_tools import run_users_tool

_MOST_FILES = 64
_ABOVE_THE_CLIENTS = 256  # it sends only descriptors with lower numbers
# The umask, the number of arguments, the size of what follows, and the descriptors' numbers.
_HEADER = struct.Struct(f"{3 + _MOST_FILES}i")
_PEER = struct.Struct("3i")  # its process, user and group
_CODE = struct.Struct("i")
Wrapper = Callable[[list[str], WrapperConfig], int]


def main(directory: str) -> NoReturn:
    """Run a build's command, and serve its calls until it ends."""
    config = WrapperConfig(**json.loads(Path(directory, "config.json").read_text()))
    name = new_name()
    listener = listen(name)
    ended = _pipe_for_ended_children()
    variables = {"CUWHEELS_WRAPPER": f"{directory}/client", FORK_SERVER_VARIABLE: name}
    job = subprocess.Popen(sys.argv[1:], env=os.environ | variables)
    _serve(listener, ended, job.pid, run_tool, config)


def serve_users_tools(listener: int, settings: str) -> NoReturn:
    """Serve the calls of a command that `cuwheels run` has started, until it closes our input."""
    config = WrapperConfig(**json.loads(settings))
    ended = _pipe_for_ended_children()
    waiter = subprocess.Popen(["/bin/sh", "-c", "read -r line"])
    os.set_inheritable(listener, False)
    _serve(socket.socket(fileno=listener), ended, waiter.pid, run_users_tool, config)


def _pipe_for_ended_children() -> int:
    ended, on_signal = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(on_signal, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    return ended


def _serve(
    listener: socket.socket, ended: int, job: int, wrapper: Wrapper, config: WrapperConfig
) -> NoReturn:
    warm_up(config)
    gc.freeze()  # or each fork's collector would copy every page
    while True:
        if ended in select.select([listener.fileno(), ended], [], [])[0]:
            os.read(ended, 4096)
            _reap(job)
            continue
        with listener.accept()[0] as client:
            if _is_same_user(client) and os.fork() == 0:
                listener.close()
                _answer(client, wrapper, config)


def _reap(job: int) -> None:
    """Collect the children that have ended, which counts their CPU time. End with the job."""
    while (child := os.waitpid(-1, os.WNOHANG))[0]:
        if child[0] == job:
            code = os.waitstatus_to_exitcode(child[1])
            os._exit(code if code >= 0 else 128 - code)


def _is_same_user(client: socket.socket) -> bool:
    """With the host runner, any user of the machine can reach the socket."""
    peer = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
    return bool(_PEER.unpack(peer)[1] == os.getuid())


def _answer(client: socket.socket, wrapper: Wrapper, config: WrapperConfig) -> NoReturn:
    code = 1
    try:
        client = socket.socket(fileno=_moved_up(client.detach()))
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        code = wrapper(_take_place_of(client), config)
    except (ConnectionError, FileNotFoundError, ChildProcessError) as error:
        refuse(f"a compiler call was stopped: {error}")
    except Exception:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            client.send(_CODE.pack(code))
        os._exit(0)


def _take_place_of(client: socket.socket) -> list[str]:
    """Adopt the client's open files, directory and environment, and return its command."""
    header, attached, _, _ = socket.recv_fds(client, _HEADER.size, _MOST_FILES + 1)
    umask, count, size, *numbers = _HEADER.unpack(header)
    words = client.recv(size, socket.MSG_WAITALL).split(b"\0")
    *files, directory = map(_moved_up, attached)
    os.fchdir(directory)
    os.close(directory)
    for file, number in zip(files, numbers, strict=False):
        os.dup2(file, number)
        os.close(file)
    os.umask(umask)
    wanted = dict(word.split(b"=", 1) for word in words[count:] if word.find(b"=") > 0)
    for name in os.environb.keys() - wanted.keys():
        del os.environb[name]
    os.environb.update(wanted)
    # If the client is killed, its hang-up raises SIGIO, which ends this process and its tool.
    os.setpgid(0, 0)
    fcntl.fcntl(client, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(client, fcntl.F_SETFL, os.O_ASYNC)
    return [os.fsdecode(word) for word in words[:count]]


def _moved_up(descriptor: int) -> int:
    """Give a descriptor a number that none of the client's will need."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _ABOVE_THE_CLIENTS)
    os.close(descriptor)
    return moved
