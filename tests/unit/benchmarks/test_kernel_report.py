import pytest

from benchmarks.kernel_report import report_kernels

CODE = bytes(1000)
OTHER = b"\1" * 1000
STOCK = {("a.cu", "sm_90", f"kernel{n}"): CODE for n in range(40)}


def with_first(*codes):
    return STOCK | dict(zip(STOCK, codes, strict=False))


@pytest.mark.parametrize(
    ("ours", "passes_alone", "passes_shared"),
    [
        (STOCK, True, True),
        (with_first(OTHER, OTHER + bytes(9)), False, True),
        (with_first(OTHER, OTHER, OTHER), False, False),
        (with_first(OTHER + bytes(11)), False, False),
        (dict(list(STOCK.items())[1:]), False, False),
        (STOCK | {("a.cu", "sm_90", "cub_SM_800_EmptyKernel"): CODE}, True, True),
    ],
)
def test_only_a_shared_target_may_differ_and_only_a_little(ours, passes_alone, passes_shared):
    assert report_kernels(STOCK, ours, set()) == passes_alone
    assert report_kernels(STOCK, ours, {"sm_90"}) == passes_shared


def test_no_kernel_at_all_is_no_pass():
    assert not report_kernels({}, {}, set())
