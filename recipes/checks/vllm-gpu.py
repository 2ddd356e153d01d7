"""Compare vllm's RMS norm kernel with plain torch. 77: no GPU."""

import sys

import torch

if not torch.cuda.is_available():
    sys.exit(77)
from vllm import _custom_ops

torch.manual_seed(0)
hidden, weight = torch.randn(8, 256, device="cuda"), torch.randn(256, device="cuda")
actual = torch.empty_like(hidden)
_custom_ops.rms_norm(actual, hidden, weight, 1e-6)
expected = torch.nn.functional.rms_norm(hidden.cpu(), (256,), weight.cpu(), 1e-6)
torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=1e-4)
