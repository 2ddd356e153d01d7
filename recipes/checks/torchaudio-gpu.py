"""Compare torchaudio's CUDA filter with its CPU one. 77: no GPU."""

import sys

import torch
import torchaudio

if not torch.cuda.is_available():
    sys.exit(77)
torch.manual_seed(0)
inputs = torch.rand(2, 256) - 0.5, torch.tensor([1.0, -0.5, 0.1]), torch.tensor([0.3, 0.2, 0.1])
actual = torchaudio.functional.lfilter(*(tensor.cuda() for tensor in inputs))
expected = torchaudio.functional.lfilter(*inputs)
torch.testing.assert_close(actual.cpu(), expected, atol=1e-3, rtol=1e-3)
