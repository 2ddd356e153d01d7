"""List torch's official builds. With --torch, every value is shown with its source.

Example: `cuwheels matrix --torch 2.12 --cuda 12.6`
"""

import re
from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cli import options
from cuwheels.cli.output import show, show_json, show_table
from cuwheels.errors import BadInput
from cuwheels.model.arch import parse_gpu
from cuwheels.model.facts import FACT_NAMES, Pairing, driver_branch, matching_pairings, release_of

OVERVIEW = ("python", "minimum_driver", "archs_linux")


def matrix(
    *,
    torch: Annotated[str | None, Parameter(help="Only this torch release.")] = None,
    cuda: Annotated[str | None, Parameter(help="Only builds for this CUDA.")] = None,
    gpu: Annotated[str | None, Parameter(help="Leave out builds that lack this GPU.")] = None,
    driver: Annotated[str | None, Parameter(help="Leave out builds that need a newer one.")] = None,
    json: options.JsonOption = False,
) -> None:
    found = matching_pairings(
        _version("--torch", torch) if torch else None,
        _version("--cuda", cuda) if cuda else None,
        parse_gpu(gpu) if gpu else None,
        driver_branch(driver) if driver else None,
    )
    if json:
        show_json({"pairings": [asdict(pairing) for pairing in found]})
    elif not found:
        show("No known build of torch matches.")
    elif torch:
        for pairing in found:
            _show_in_full(pairing)
    else:
        rows = [
            (
                p.torch,
                f"{p.cuda} (PyPI)" if p.on_pypi else p.cuda,
                *(p.facts[n].value or "unknown" for n in OVERVIEW),
            )
            for p in found
        ]
        show_table([("torch", "CUDA", *(FACT_NAMES[name] for name in OVERVIEW)), *rows], indent="")
        show("\nAdd --torch for every value, with its source, date and status.")


def _show_in_full(pairing: Pairing) -> None:
    title = f"torch {pairing.torch} with CUDA {pairing.cuda}"
    show(f"{title} (the build on PyPI)" if pairing.on_pypi else title)
    rows = [
        (FACT_NAMES[name], fact.value or "unknown", fact.status, fact.date or "", fact.source or "")
        for name, fact in pairing.facts.items()
    ]
    show_table([("Fact", "Value", "Status", "Recorded", "Source"), *rows])


def _version(option: str, text: str) -> str:
    if not re.fullmatch(r"\d+(\.\d+)*", text):
        raise BadInput(f"{option} {text} is not a version.", "Write it with digits, as in 12.6.")
    return release_of(text) if "." in text else text
