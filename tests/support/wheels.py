"""Made-up wheels, and changed copies of real ones."""

import json
import shutil
import zipfile
from pathlib import Path

from cuwheels.build.pack import pack
from cuwheels.plan.catalog import DEFAULT_STACK


def repack(wheel, directory, change=lambda tree: None, name=None):
    """A well-formed copy of `wheel`, with `change` made to its unpacked files."""
    tree = directory / f"tree-{name or wheel.name}"
    shutil.unpack_archive(wheel, tree, "zip")
    change(tree)
    pack(tree, directory / (name or wheel.name))
    return directory / (name or wheel.name)


def made_up_wheel(directory, name, version, like, tag="py3-none-any", requires=(), **changes):
    """A wheel with no binary, whose record is `like` with `changes`; None gives no record."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{name}-{version}-{tag}.whl"
    info = f"{name}-{version}.dist-info"
    fields = [f"Name: {name}", f"Version: {version}", "Requires-Python: >=3.10"]
    fields += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = {
        f"{name}.py": "",
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *fields, ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/RECORD": "",
    }
    if like:
        files[f"{info}/cuwheels.json"] = json.dumps(like | {"version": version} | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path


RECORD = {
    **{"recipe": "made-up", "stack": DEFAULT_STACK, "platform": "linux-x86_64", "python": "3.12"},
    **{"cuda": "13.3.0", "patches": {}, "targets": [], "env": {}, "nvcc-flags": []},
    "torch": {"version": "2.12.0+cu130", "cuda": "13.0", "commit": None},
    "source": {"version": "1.0", "commit": "0" * 40},
    "line-info": False,
    "conda": {},
    "pypi": {"build": [{"name": "torch", "version": "2.12.0", "sha256": []}]},
}


def member(built, name):
    with zipfile.ZipFile(Path(built["wheel"])) as wheel:
        return wheel.read(name)
