"""Compare mamba's selective scan with the same recurrence in plain torch. 77: no GPU."""

import sys

import torch
from mamba_ssm import selective_scan_fn

if not torch.cuda.is_available():
    sys.exit(77)
torch.manual_seed(0)
batch, channels, states, length = 2, 16, 8, 64
signal, step = torch.randn(batch, channels, length), torch.rand(batch, channels, length)
decay = -torch.rand(channels, states)
into, out_of = torch.randn(2, batch, states, length)

state, outputs = torch.zeros(batch, channels, states), []
for t in range(length):
    dt = step[:, :, t, None]
    state = state * torch.exp(dt * decay) + dt * into[:, None, :, t] * signal[:, :, t, None]
    outputs.append((state * out_of[:, None, :, t]).sum(-1))

actual = selective_scan_fn(*(x.cuda() for x in (signal, step, decay, into, out_of)))
torch.testing.assert_close(actual.cpu(), torch.stack(outputs, -1), atol=2e-3, rtol=2e-3)
