"""Compare FlashAttention-3's output and gradients with plain torch. 77: no GPU."""

import sys

import torch
from flash_attn_interface import flash_attn_func
from torch.nn.functional import scaled_dot_product_attention


def reference(q, k, v, causal):
    """The layout is that of FlashAttention: batch, position, head and channel."""
    scores = torch.einsum("bqhc,bkhc->bhqk", q, k) / q.shape[-1] ** 0.5
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -torch.inf)
    return torch.einsum("bhqk,bkhc->bqhc", scores.softmax(-1), v)


def torchs_own(q, k, v, causal):
    heads_first = (each.transpose(1, 2) for each in (q, k, v))
    return scaled_dot_product_attention(*heads_first, is_causal=causal).transpose(1, 2)


def results(attention, causal, device, dtype):
    torch.manual_seed(0)
    *inputs, gradient = torch.randn(4, 2, 200, 4, 128).bfloat16().to(device, dtype)
    inputs = [each.clone().requires_grad_() for each in inputs]
    output = attention(*inputs, causal=causal)
    found = [output, *torch.autograd.grad(output, inputs, gradient)]
    return [each.detach().float().cpu() for each in found]


def compare(attention, device):
    for causal in (False, True):
        expected = results(reference, causal, "cpu", torch.float32)
        actual = results(attention, causal, device, torch.bfloat16)
        torch.testing.assert_close(actual, expected, atol=0.04, rtol=0.02)


compare(torchs_own, "cpu")
if not torch.cuda.is_available():
    sys.exit(77)
compare(flash_attn_func, "cuda")
