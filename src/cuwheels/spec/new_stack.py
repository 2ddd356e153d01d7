"""Making a stack from the few things that a user names."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

import tomli_w
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from cuwheels.binary.wheel import require_own_name
from cuwheels.errors import BadInput
from cuwheels.spec.archs import Arch
from cuwheels.spec.catalog import DEFAULT_STACK, load_stack
from cuwheels.spec.document import validate
from cuwheels.spec.facts import known_toolkit, torch_index
from cuwheels.spec.feasibility import check_stack, cuda_in_name, why_not_compiled
from cuwheels.spec.stack import Stack


def new_stack(
    torch: Sequence[str],
    cuda: str,
    pythons: Sequence[str] = (),
    index: str | None = None,
    gpus: Sequence[Arch] = (),
    gcc: str | None = None,
) -> Stack:
    """`torch` is one version, or wheel files and URLs. Raises if the stack cannot work."""
    default = load_stack(DEFAULT_STACK).stack
    fields: dict[str, object] = {"format": 1, "cuda": cuda, "gpus": "8.0"}
    if all(map(_is_wheel, torch)):
        versions, own_pythons = zip(*map(wheel_facts, torch), strict=True)
        if len(set(versions)) > 1:
            raise BadInput("The torch wheels have different versions.", "Give one torch.")
        wheels = [w if "://" in w else str(Path(w).absolute()) for w in torch]
        fields |= {"torch": versions[0], "torch-wheels": wheels, "pythons": pythons or own_pythons}
    else:
        fields |= {"torch": _one_version(torch), "pythons": pythons or default.pythons[:1]}
    fields["torch-index"] = index
    stack = validate("The new stack", fields, Stack)

    # 2.12.0+cu126 and nightlies are only on PyTorch's own indexes.
    nightly, own_cuda = Version(stack.torch).is_devrelease, cuda_in_name(stack.torch)
    if not index and not stack.torch_wheels and (nightly or own_cuda):
        fields["torch-index"] = torch_index(own_cuda or cuda, nightly)
    toolkit = known_toolkit(cuda)
    if reason := next(filter(None, (why_not_compiled(gpu, stack, toolkit) for gpu in gpus)), None):
        raise BadInput(f"The stack cannot serve those GPUs: {reason}.", "Choose another --cuda.")
    usual_gpus = [gpu for gpu in default.gpus if not why_not_compiled(gpu, stack, toolkit)]
    usual_gcc = min(int(default.gcc), toolkit.newest_gcc) if toolkit else default.gcc
    fields |= {"gpus": gpus or usual_gpus, "gcc": gcc or str(usual_gcc)}
    stack = validate("The new stack", fields, Stack)
    check_stack(stack, stack.pythons, toolkit)
    return stack


def stack_name(stack: Stack) -> str:
    return f"torch{Version(stack.torch).public}-{stack.cuda_tag}"


def as_toml(stack: Stack) -> str:
    fields = stack.model_dump(exclude={"gpus"}, exclude_defaults=True)
    return tomli_w.dumps(fields | {"gpus": " ".join(map(str, stack.gpus))})


def wheel_facts(location: str) -> tuple[str, str]:
    """The torch version and the Python that a wheel's name gives."""
    file_name = Path(unquote(urlsplit(location).path) if "://" in location else location).name
    require_own_name(Path(file_name if "://" in location else location))
    try:
        name, version, _, tags = parse_wheel_filename(file_name)
    except InvalidWheelFilename:
        name = None
    if name != "torch":
        raise BadInput(f"{file_name} is not named like a torch wheel.", "Keep its original name.")
    return str(version), "3." + min(tag.interpreter for tag in tags).removeprefix("cp3")


def _is_wheel(text: str) -> bool:
    return text.endswith(".whl") or "://" in text


def _one_version(torch: Sequence[str]) -> str:
    try:
        (version,) = map(Version, torch)
    except (InvalidVersion, ValueError):
        raise BadInput(
            f"--torch {' '.join(torch)} is neither one version nor a list of wheels.",
            "Give a version such as 2.13.0, or wheel files or URLs.",
        ) from None
    # Wheels are tagged with this text, so 2.13 has to become 2.13.0.
    return f"{version}.0" if str(version) == f"{version.major}.{version.minor}" else str(version)
