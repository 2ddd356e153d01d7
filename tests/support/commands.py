"""Ways to run cuwheels, and to wait for what it does."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from cuwheels import cli
from cuwheels.context import Events


class Notes(Events):
    """Events that are only remembered."""

    def __init__(self):
        self.notes = []

    def note(self, message):
        self.notes.append(message)


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def build(self):
        assert self.code == 0, self.stderr
        return self.json["builds"][0]

    @property
    def log(self):
        return Path(self.stderr.partition("Log: ")[2].splitlines()[0])

    @property
    def error_codes(self):
        return {f["code"] for f in self.json["findings"] if f["severity"] == "error"}


def command_line(*arguments):
    return [sys.executable, "-m", "cuwheels", *map(str, arguments)]


def cuwheels(*arguments, env=None, **popen):
    done = subprocess.run(
        command_line(*arguments),
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        **popen,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def in_process(*arguments):
    """Quicker than a new process, and it sees what a test has patched."""
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        try:
            cli.main(list(map(str, arguments)))
        except SystemExit as ended:
            return Result(ended.code, stdout.getvalue(), stderr.getvalue())


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def assert_answers(*arguments):
    result = in_process(*arguments, "--json")  # any other exception than an exit fails the test
    assert result.code in (0, 1, 2)
    return result
