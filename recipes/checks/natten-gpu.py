"""Compare NATTEN's kernels with masked attention in plain torch. 77: no GPU."""

import sys

import torch
from natten import na1d
from torch.nn.functional import scaled_dot_product_attention

LENGTH = 128
WINDOW = 9
# Each of these serves one generation, and the general kernels serve all.
OWN_BACKENDS = {9: "hopper-fna", 10: "blackwell-fna"}


def reference(q, k, v):
    """Near an end, the window moves inwards and keeps its size."""
    position = torch.arange(LENGTH)
    start = (position - WINDOW // 2).clamp(0, LENGTH - WINDOW)[:, None]
    mask = (position >= start) & (position < start + WINDOW)
    heads_first = (each.float().transpose(1, 2) for each in (q, k, v))
    return scaled_dot_product_attention(*heads_first, attn_mask=mask).transpose(1, 2)


def compare(backend, device, dtype):
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, LENGTH, 4, 64).half()
    actual = na1d(*inputs.to(device, dtype), kernel_size=WINDOW, backend=backend)
    torch.testing.assert_close(actual.float().cpu(), reference(*inputs), atol=0.01, rtol=0.01)


compare("flex-fna", "cpu", torch.float32)
if not torch.cuda.is_available():
    sys.exit(77)
for backend in {"cutlass-fna", OWN_BACKENDS.get(torch.cuda.get_device_capability()[0])} - {None}:
    compare(backend, "cuda", torch.float16)
