"""Where the recipes, patches, stacks, Dockerfile and help that come with cuwheels are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# An installed package carries the files; a checkout keeps them at its root.
IS_INSTALLED = (_PACKAGE / "data").is_dir()
DATA = _PACKAGE / "data" if IS_INSTALLED else _PACKAGE.parents[1]
