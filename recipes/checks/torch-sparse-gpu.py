"""Compare the kernels of torch-sparse with dense tensors in plain torch. 77: no GPU."""

import sys

import torch
from torch_sparse import SparseTensor


def compare(device):
    torch.manual_seed(0)
    dense = torch.randn(64, 64, device=device) * (torch.rand(64, 64, device=device) < 0.2)
    sparse = SparseTensor.from_dense(dense)
    other = torch.randn(64, 32, device=device)
    torch.testing.assert_close(sparse @ other, dense @ other, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(sparse.storage.rowptr()[1:], (dense != 0).sum(1).cumsum(0))
    torch.testing.assert_close(sparse.fill_diag(7.0).to_dense(), dense.fill_diagonal_(7.0))


compare("cpu")
if not torch.cuda.is_available():
    sys.exit(77)
compare("cuda")
