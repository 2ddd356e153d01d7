"""Run this kit's GPU checks with the Python that has torch: `python run.py [RESULT.json]`.

It needs no network, and installs nothing. It exits with 0 if every check passed, with 1 if one
failed or this is the wrong Python or torch, and with 77 if there is no GPU to run them on.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parent
NO_GPU = 77
PROBE = """
import ctypes, json, pathlib, torch
found = {"torch": torch.__version__, "site": str(pathlib.Path(torch.__file__).parents[1])}
if torch.cuda.is_available():
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    driver = ctypes.create_string_buffer(80)
    nvml.nvmlInit_v2()
    nvml.nvmlSystemGetDriverVersion(driver, 80)
    capability = "%d.%d" % torch.cuda.get_device_capability()
    name = torch.cuda.get_device_name()
    found["gpu"] = {"name": name, "capability": capability, "driver": driver.value.decode()}
print("\\n" + json.dumps(found))
"""


def probe(kit: dict[str, Any]) -> dict[str, Any]:
    """Describe this machine, or stop if the kit is not for it."""
    python = "{}.{}".format(*sys.version_info) + sys.abiflags
    if (python, platform.machine()) != (kit["python"], kit["machine"]):
        needed = f"Python {kit['python']} on {kit['machine']}"
        sys.exit(f"This kit needs {needed}, not {python} on {platform.machine()}.")
    done = subprocess.run([sys.executable, "-Bc", PROBE], capture_output=True, text=True, cwd=KIT)
    if done.returncode:
        sys.exit(f"{done.stderr}Run this with a Python in which torch {kit['torch']} works.")
    found: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    if found["torch"] != kit["torch"]:
        sys.exit(f"This kit needs torch {kit['torch']}, and this Python has {found['torch']}.")
    return found


def require_whole(directory: Path, digests: dict[str, str]) -> None:
    for name, sha256 in digests.items():
        path = directory / name
        if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
            sys.exit(f"{path} is missing or damaged. Copy the kit again.")


def refuse_to_replace_a_failure(path: Path, kit: dict[str, Any]) -> None:
    try:
        earlier = json.loads(path.read_text())["wheels"]
    except (OSError, ValueError, KeyError):
        return
    if any(w["status"] == "failed" and w["sha256"] in kit["files"].values() for w in earlier):
        sys.exit(f"{path} records a failure of these wheels. Name another file for this run.")


def unpack(kit: dict[str, Any], site: Path, target: Path) -> None:
    for name in kit["files"]:
        with zipfile.ZipFile(KIT / "wheels" / name) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, target)).chmod(0o755)
    for libraries in list(target.glob("*.data/*lib")):
        shutil.copytree(libraries, target, dirs_exist_ok=True)
    for name in kit["neighbours"]:  # where an RPATH leaves its wheel
        link_missing(site / name, target / name)


def link_missing(source: Path, link: Path) -> None:
    if not link.exists():
        link.symlink_to(source)
    elif source.is_dir():
        for child in source.iterdir():
            link_missing(child, link / child.name)


def run_check(check: dict[str, Any], target: Path) -> tuple[str, str]:
    """Return its status, and the end of its output."""
    env = dict(os.environ, PYTHONDONTWRITEBYTECODE="1")
    env.pop("PYTHONOPTIMIZE", None)  # it would switch off every assertion
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(target), env.get("PYTHONPATH")]))
    script = KIT / "checks" / check["script"]
    verdict = target / f"{script.stem}.verdict"
    command = [Path(sys.executable), KIT / "checks/run_gpu_script.py", script, target]
    command += [script.with_suffix(".json"), verdict]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            code = subprocess.call(
                command, stdout=log, stderr=log, env=env, cwd=target, timeout=check["seconds"]
            )
        except subprocess.TimeoutExpired:
            return "failed", f"It was stopped after {check['seconds']:g} s."
        log.seek(0)
        output = log.read()[-4000:]
    if code not in (0, NO_GPU):
        return "failed", output
    status = "passed" if verdict.exists() else "not run"
    return status, output


def main() -> int:
    if {"-h", "--help"} & set(sys.argv):
        print(__doc__)
        return 0
    kit = json.loads((KIT / "kit.json").read_text())
    path = Path(sys.argv[1]) if sys.argv[1:] else KIT / "result.json"
    refuse_to_replace_a_failure(path, kit)
    found = probe(kit)
    require_whole(KIT / "wheels", kit["files"])
    require_whole(KIT / "checks", kit["check_files"])
    wheels = []
    gpu = found.get("gpu")
    with tempfile.TemporaryDirectory() as target:
        unpack(kit, Path(found["site"]), Path(target))
        for name, check in kit["checks"].items():
            # Also with no GPU: a kit that cannot import its wheels is not worth renting one for.
            outcome, output = run_check(check, Path(target))
            status = outcome if gpu else "not run"
            print(f"{name}: {status}", flush=True)
            if outcome != "passed" and output:
                print(output, flush=True)
            sha256 = kit["files"][name]
            wheels.append({"file": name, "sha256": sha256, "status": status, "output": output})
    result = {"format": 1, "torch": found["torch"], "gpu": gpu, "wheels": wheels}
    path.write_text(json.dumps(result, indent=1) + "\n")
    print(f"GPU: {gpu['name'] if gpu else 'none that torch can use'}. The result is in {path}.")
    statuses = {wheel["status"] for wheel in wheels}
    if "failed" in statuses:
        return 1
    return NO_GPU if "not run" in statuses else 0


if __name__ == "__main__":
    sys.exit(main())
