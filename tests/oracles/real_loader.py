"""Loading each library of installed wheels with the real loader: the oracle for our model."""

import json

# Each in a process of its own after `import torch`. One that fails is tried again after what the
# package itself loads first.
LOAD = """
import ctypes, json, os, subprocess, sys
import torch

def load(path, first=()):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            for each in first:
                ctypes.CDLL(each, os.RTLD_GLOBAL)
            ctypes.CDLL(path)
        except OSError as error:
            os.write(writing, str(error).encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        error = pipe.read()
    status = os.waitpid(child, 0)[1]
    return f"it crashed with wait status {status}" if status else error

wanted = json.load(open("wanted.json"))
results = {}
for name, (path, is_program) in wanted["files"].items():
    if is_program:  # as `ldd -r` does: all is bound, and nothing runs
        trace = dict(LD_TRACE_LOADED_OBJECTS="1", LD_BIND_NOW="1", LD_WARN="1")
        done = subprocess.run(["/lib64/ld-linux-x86-64.so.2", path], env=os.environ | trace,
                              capture_output=True, text=True)
        lines = (done.stdout + done.stderr).splitlines()
        results[name] = next((l.strip() for l in lines if "not found" in l or "undefined" in l), "")
    else:
        results[name] = load(path) and load(path, wanted["first"])
json.dump(results, open("loaded.json", "w"))
"""


def really_load(binaries, workspace, first=()):
    """By each binary's path in its wheel, the loader's error, or "" if it loads.

    `workspace` is what `install_for_checks` returned.
    """
    work = workspace.host_path("work")
    installed = workspace.container_path("work") / "installed"
    files = {b.path: (str(installed / b.path), b.is_program) for b in binaries if b.needed}
    (work / "wanted.json").write_text(json.dumps({"files": files, "first": list(map(str, first))}))
    (work / "load.py").write_text(LOAD)
    workspace.run("Loading the libraries", workspace.python, "load.py")
    return json.loads((work / "loaded.json").read_text())
