"""Compare the kernels of torch-scatter's three libraries with plain torch. 77: no GPU."""

import sys

import torch
from torch_scatter import scatter, segment_coo, segment_csr


def compare(device):
    torch.manual_seed(0)
    groups, size = 16, 50
    values = torch.randn(groups * size, 8, device=device)
    index = torch.arange(groups, device=device).repeat_interleave(size)
    starts = torch.arange(groups + 1, device=device) * size
    grouped = values.view(groups, size, 8)
    for reduce, expected in {"sum": grouped.sum(1), "max": grouped.amax(1)}.items():
        for actual in (
            scatter(values, index, dim=0, reduce=reduce),
            segment_coo(values, index, reduce=reduce),
            segment_csr(values, starts, reduce=reduce),
        ):
            torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


compare("cpu")
if not torch.cuda.is_available():
    sys.exit(77)
compare("cuda")
