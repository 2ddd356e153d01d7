"""Answers uv in place of a package's build backend, from what the package's files write out.

uv starts it in the package's directory, with the script that would have called the backend. That
script is only searched for the two paths at which uv expects the answer.
"""

import ast
import os
import sys
from pathlib import Path

from cuwheels.plan.source_tree.metadata import NO_VERSION, read_metadata

NO_NAME = "cuwheels found no package name there. Write the requirement as NAME @ URL."


def answer(script: str) -> None:
    constants = (
        node.value for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Constant)
    )
    paths = [Path(os.fsdecode(value)) for value in constants if isinstance(value, bytes)]
    paths = [path for path in paths if path.resolve().is_relative_to(os.environ["UV_CACHE_DIR"])]
    (directory,) = (path for path in paths if path.name == "metadata_directory")
    (result,) = (path for path in paths if path.suffix == ".txt")
    metadata = read_metadata(Path.cwd())
    if not metadata.name:
        sys.exit(NO_NAME)
    requires = metadata.requires or []
    lines = ["Metadata-Version: 2.1", f"Name: {metadata.name}"]
    lines.append(f"Version: {metadata.version or NO_VERSION}")
    lines += [f"Provides-Extra: {extra}" for extra in metadata.extras]
    lines += [f"Requires-Dist: {text}" for text in requires]
    dist_info = directory / "package.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("\n".join(lines) + "\n", encoding="utf-8")
    result.write_text(dist_info.name)


if __name__ == "__main__":
    answer(sys.argv[-1])
