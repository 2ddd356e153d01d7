"""Compare torch's own kernels, cuBLAS and cuDNN with the CPU. 77: no GPU."""

import sys

import torch

if not torch.cuda.is_available():
    sys.exit(77)
torch.manual_seed(0)
image, kernel = torch.randn(2, 3, 16, 16).double(), torch.randn(4, 3, 3, 3).double()
for operation in (lambda x, _: (x @ x).softmax(-1), torch.nn.functional.conv2d):
    actual = operation(image.cuda(), kernel.cuda())
    torch.testing.assert_close(actual.cpu(), operation(image, kernel))
