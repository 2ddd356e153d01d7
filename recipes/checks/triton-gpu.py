"""Compare a triton kernel with plain torch. 77: no GPU, or no C compiler for its launcher."""

import shutil
import sys

import torch
import triton
import triton.language as tl

if not torch.cuda.is_available() or not shutil.which("gcc"):
    sys.exit(77)


@triton.jit
def double(data, SIZE: tl.constexpr):
    at = data + tl.arange(0, SIZE)
    tl.store(at, 2 * tl.load(at))


expected = torch.randn(128)
actual = expected.cuda()
double[(1,)](actual, 128)
torch.testing.assert_close(actual.cpu(), 2 * expected)
