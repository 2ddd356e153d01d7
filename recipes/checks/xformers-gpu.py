"""Compare one of xformers' own kernels, 2:4 sparsification, with plain torch. 77: no GPU."""

import sys

import torch
import xformers.ops  # noqa: F401  (registers the op)

if not torch.cuda.is_available():
    sys.exit(77)
torch.manual_seed(0)
# Each group of four holds 1 to 4 in some order, so that its largest two are 3 and 4.
dense = (torch.rand(128, 32, 4).argsort(-1) + 1).reshape(128, 128).to("cuda", torch.bfloat16)
actual = torch.ops.xformers.sparseNM_dense(dense, sort_preproc="largest", N=2, M=4)
torch.testing.assert_close(actual, dense * (dense > 2), atol=0, rtol=0)
