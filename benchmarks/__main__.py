"""Run cuwheels beside a peer, on real packages. It takes hours, and an idle machine."""

import argparse
import sys

from benchmarks import (
    beside_stock,
    edit_loop,
    features,
    inspecting,
    pack_many_cores,
    scale,
    simulate,
)
from cuwheels.cli.display import Display
from cuwheels.cli.output import show_table

BESIDE_STOCK = (
    beside_stock.flash_attn,
    beside_stock.one_more_target,
    beside_stock.gsplat,
    beside_stock.torch_scatter,
    beside_stock.causal_conv1d,
    beside_stock.host_code,
    beside_stock.little_memory,
)
OTHERS = (
    features.ccache,
    features.published_results,
    features.one_large_file,
    features.trivial_files,
    features.rehearsal,
    features.quick,
    features.cross,
)
CASES = {case.__name__.replace("_", "-"): case for case in (*BESIDE_STOCK, *OTHERS)}
# These take arguments of their own, and print a table of their own.
PROGRAMS = {
    "edit-loop": edit_loop.main,
    "pack-many-cores": pack_many_cores.main,
    "inspect": inspecting.main,
    "scale": scale.main,
    "simulate": simulate.main,
}


def main():
    if sys.argv[1:] and sys.argv[1] in PROGRAMS:
        sys.exit(PROGRAMS[sys.argv.pop(1)]())
    epilog = f"{', '.join(PROGRAMS)} are each run alone, and have their own --help."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog)
    explanation = f"Of {', '.join(CASES)}. Default: the first {len(BESIDE_STOCK)}."
    parser.add_argument("cases", nargs="*", help=explanation)
    names = parser.parse_args().cases
    unknown = set(names) - set(CASES)
    if unknown:
        parser.error(f"there is no case {unknown.pop()}")
    rows = [("", "cuwheels", "its peer", "share")]
    with Display() as display:
        for case in [CASES[name] for name in names] or BESIDE_STOCK:
            for row in case(display):
                rows.append(row.cells())
                display.note("; ".join(row.cells()))  # in case the rest is never reached
    show_table(rows)


if __name__ == "__main__":
    main()
