"""Quantise on the GPU, restore, and compare with the original. 77: no GPU."""

import sys

import torch
from bitsandbytes import functional

if not torch.cuda.is_available():
    sys.exit(77)
values = torch.linspace(-1, 1, 4096)
restored = functional.dequantize_blockwise(*functional.quantize_blockwise(values.cuda()))
torch.testing.assert_close(restored.cpu(), values, atol=0.02, rtol=0)
