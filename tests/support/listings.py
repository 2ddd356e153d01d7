"""A listing of published wheels, some with hostile text."""

from cuwheels.model.listing import IndexEntry, Listing

HOSTILE = "</script><img src=x onerror=alert(1)> | [a](b)\n# c"
BASE = "https://example.invalid/wheels"
HOPPER_AND_LATER = {
    "8.6": {"route": "none"},
    "9.0": {"route": "native"},
    "12.0": {"route": "ptx", "driver": 610},
}


def entry(name, torch="2.12.0", python="3.12", machine="x86_64", **fields):
    stack = f"torch{torch}-cu133"
    abi = f"cp{python.replace('.', '')}"
    return IndexEntry(
        **{"index": stack, "stack": stack, "torch": torch, "python": python, "cuda": "13.3.0"},
        **{"sha256": "0" * 64, "metadata_sha256": "0" * 64, "size": 10**6, "uploaded": ""},
        **{"gpus": {gpu: {"route": "native"} for gpu in HOPPER_AND_LATER}} | fields,
        file=f"{name}-1.0+torch{torch}.cu133-{abi}-{abi}-manylinux_2_28_{machine}.whl",
    )


LISTING = Listing(
    url=BASE,
    wheels=[
        entry("everywhere", notes=[HOSTILE], source=HOSTILE, built_with={"gcc": HOSTILE}),
        entry("hopper", gpus=HOPPER_AND_LATER),
        entry("everywhere", python="3.13"),
        entry("everywhere", torch="2.9.1", torch_index="https://example.invalid/cu130"),
    ],
)
