"""Compare DeepSpeed's Adam, on the CPU and on the GPU, with torch's AdamW. 77: no GPU."""

import os
import sys

import torch

os.environ["DS_ACCELERATOR"] = "cuda"
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam


def trained(optimizer_class, device):
    torch.manual_seed(0)
    weights = torch.nn.Parameter(torch.randn(4099).to(device))
    optimizer = optimizer_class([weights], lr=0.01, weight_decay=0.1)
    for _ in range(5):
        weights.grad = torch.randn(4099).to(device)
        optimizer.step()
    return weights.detach().cpu()


expected = trained(torch.optim.AdamW, "cpu")
torch.testing.assert_close(trained(DeepSpeedCPUAdam, "cpu"), expected, atol=1e-5, rtol=1e-4)
if not torch.cuda.is_available():
    sys.exit(77)
torch.testing.assert_close(trained(FusedAdam, "cuda"), expected, atol=1e-5, rtol=1e-4)
