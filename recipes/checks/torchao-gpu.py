"""Compare torchao's 2:4 compression with plain torch. 77: no Hopper GPU, which it needs."""

import sys

import torch
from torchao import ops

if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
    sys.exit(77)
torch.manual_seed(0)
kept = torch.randint(1, 8, (128, 32, 2)).float()
dense = torch.cat([kept, torch.zeros_like(kept)], -1).reshape(128, 128)
values, _ = ops.to_sparse_semi_structured_cutlass_sm9x_f8(dense.to(torch.float8_e4m3fn).cuda())
torch.testing.assert_close(values.float().cpu(), kept.reshape(128, 64))
