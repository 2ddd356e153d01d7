"""Compare xformers' own kernels for 2:4 sparsity with plain torch. 77: no GPU."""

import sys

import torch
import xformers.ops  # noqa: F401  (registers the op)

if not torch.cuda.is_available():
    sys.exit(77)
torch.manual_seed(0)
# Each group of four holds 1 to 4 in some order, so that its largest two are 3 and 4.
dense = (torch.rand(128, 32, 4).argsort(-1) + 1).reshape(128, 128).to("cuda", torch.bfloat16)
actual = torch.ops.xformers.sparseNM_dense(dense, sort_preproc="largest", N=2, M=4)
expected = dense * (dense > 2)
torch.testing.assert_close(actual, expected, atol=0, rtol=0)

if torch.cuda.get_device_capability() == (9, 0):
    # Compiled for plain sm_90, this raises nothing and leaves its output unwritten.
    sparse, other = expected.repeat(2, 2), torch.randint(-2, 3, (256, 256)).to(expected)
    packed = torch.ops.xformers._sparse24_sm90_cutlass_compress(sparse.to(torch.float8_e4m3fn))
    actual = torch.ops.xformers._sparse24_fp8_sm90_cutlass_gemm(
        *packed, other.to(torch.float8_e4m3fn).T
    )
    torch.testing.assert_close(actual.float(), sparse.float() @ other.float().T, atol=0, rtol=0.01)
