"""Compare causal-conv1d's forward and backward kernels with plain torch. 77: no GPU."""

import sys

import torch
from causal_conv1d import causal_conv1d_fn

if not torch.cuda.is_available():
    sys.exit(77)
torch.manual_seed(0)
channels, length, width = 64, 128, 4
on_cpu = [
    torch.randn(shape, requires_grad=True)
    for shape in ((2, channels, length), (channels, width), (channels,))
]
on_gpu = [tensor.detach().cuda().requires_grad_() for tensor in on_cpu]

x, weight, bias = on_cpu
padded = torch.nn.functional.pad(x, (width - 1, 0))
expected = torch.nn.functional.conv1d(padded, weight.unsqueeze(1), bias, groups=channels)
actual = causal_conv1d_fn(*on_gpu)
torch.testing.assert_close(actual.cpu(), expected, atol=1e-3, rtol=1e-3)

gradient = torch.randn_like(expected)
expected.backward(gradient)
actual.backward(gradient.cuda())
for ours, theirs in zip(on_gpu, on_cpu, strict=True):
    torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=1e-3, rtol=1e-3)
