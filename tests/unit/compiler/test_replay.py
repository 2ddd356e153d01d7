"""Which calls an edit needs. The integration tests run real ones."""

import json
import zipfile

import pytest
from support.trees import write_files

from cuwheels.compiler.replay import digests_of, record
from cuwheels.runners.runner import HostRunner
from cuwheels.runners.workspace import Workspace

SOURCES = {
    "setup.py": 'open("version.h")',
    **dict.fromkeys(["a.cu", "c.cu", "shared.h", "version.h"], ""),
    "b.cu": '#include "c.cu"',
}
LIBRARY = "\x7fELF"


def calls_after(directory, edit, written=None, in_wheel=LIBRARY, link=("a.o", "b.o", "c.o")):
    tree = directory / "src"
    write_files(tree, SOURCES)
    files = digests_of(tree)
    write_files(tree, {"a.o": "", "b.o": "", "c.o": "", "x.so": LIBRARY} | (written or {}))
    calls = [([f"{name}.cu"], [], f"{name}.o") for name in "abc"] + [([], link, "x.so")]
    with (directory / "log").open("w") as log:
        for sources, inputs, output in calls:
            call = {"command": [output], "cwd": "", "env": {}, "output": f"{tree}/{output}"}
            call["sources"] = [f"{tree}/{name}" for name in sources]
            call["inputs"] = [f"{tree}/{name}" for name in inputs]
            print(json.dumps(call), file=log)
    with zipfile.ZipFile(directory / "x.whl", "w") as wheel:
        wheel.writestr("x.so", in_wheel)
    workspace = Workspace(HostRunner(), directory / "build.log").with_dir("work", directory)
    recording = record(files, directory / "log", [directory / "x.whl"], workspace)
    needed = recording and recording.calls_for(files | {edit: "edited"}, workspace)
    return needed and " ".join(call.command[0] for call in needed)


@pytest.mark.parametrize(
    ("edit", "outputs"),
    [("a.cu", "a.o x.so"), ("shared.h", "a.o b.o c.o x.so"), ("c.cu", "a.o b.o c.o x.so")],
)
def test_an_edit_repeats_the_calls_that_may_read_it(tmp_path, edit, outputs):
    assert calls_after(tmp_path, edit) == outputs


@pytest.mark.parametrize(
    ("edit", "build"),
    [
        ("setup.py", {}),
        ("new.cu", {}),
        ("version.h", {}),
        ("a.cu", {"written": {"build/lib/a.cu": ""}}),
        ("a.cu", {"written": {"a.cu": "changed in place"}}),
        ("a.cu", {"in_wheel": f"{LIBRARY} stripped"}),
        ("a.cu", {"link": ["libx.a"]}),
    ],
)
def test_the_whole_build_runs_if_more_than_compilers_may_be_affected(tmp_path, edit, build):
    assert calls_after(tmp_path, edit, **build) is None
