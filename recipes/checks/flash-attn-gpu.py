"""Compare flash-attn's forward, backward and split kernels with plain torch. 77: no GPU."""

import sys
from importlib.metadata import version

import torch
from flash_attn import flash_attn_func, flash_attn_with_kvcache


def reference(q, k, v, causal):
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    if causal:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        scores = scores.masked_fill(later, float("-inf"))
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v)


def assert_close(actual, expected):
    torch.testing.assert_close(actual.float(), expected.float(), atol=2e-2, rtol=2e-2)


if not torch.cuda.is_available():
    sys.exit(77)
torch.manual_seed(0)
for causal in (False, True):
    half = [
        torch.randn(2, 256, 4, 64, dtype=torch.float16, device="cuda", requires_grad=True)
        for _ in "qkv"
    ]
    full = [tensor.detach().float().requires_grad_() for tensor in half]
    actual, expected = flash_attn_func(*half, causal=causal), reference(*full, causal)
    assert_close(actual, expected)
    if ".inference" in version("flash-attn"):
        continue
    gradient = torch.randn_like(actual)
    actual.backward(gradient)
    expected.backward(gradient.float())
    for ours, theirs in zip(half, full, strict=True):
        assert_close(ours.grad, theirs.grad)

q, k, v = (tensor.detach() for tensor in half)
last = q[:, -1:].contiguous()
assert_close(
    flash_attn_with_kvcache(last, k, v, num_splits=2),
    reference(last.float(), k.float(), v.float(), causal=False),
)
