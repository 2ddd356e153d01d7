"""Run a recipe's GPU check on the CPU, with torch's own kernels in place of the package's."""

import runpy
import sys
from itertools import pairwise
from types import SimpleNamespace

import torch
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right


def flash_attn_func(q, k, v, dropout_p=0.0, causal=False):
    mask = causal_lower_right(q.shape[1], k.shape[1]) if causal else None
    heads_first = (tensor.transpose(1, 2).float() for tensor in (q, k, v))
    output = functional.scaled_dot_product_attention(*heads_first, mask, dropout_p)
    return output.transpose(1, 2).to(q.dtype)


def flash_attn_varlen_func(q, k, v, starts, starts_k, longest, longest_k, causal):
    parts = ([tensor[None, a:b] for tensor in (q, k, v)] for a, b in pairwise(starts.tolist()))
    return torch.cat([flash_attn_func(*each, causal=causal)[0] for each in parts])


def flash_attn_with_kvcache(q, k_cache, v_cache, k, v, cache_seqlens, causal, num_splits):
    end = cache_seqlens + k.shape[1]
    k_cache[:, cache_seqlens:end], v_cache[:, cache_seqlens:end] = k, v
    return flash_attn_func(q, k_cache[:, :end], v_cache[:, :end], causal=causal)


def causal_conv1d_fn(x, weight, bias, activation):
    options = {"padding": weight.shape[1] - 1, "groups": len(weight)}
    output = functional.conv1d(x.float(), weight[:, None].float(), bias.float(), **options)
    output = output[..., : x.shape[2]]
    return (functional.silu(output) if activation else output).to(x.dtype)


def causal_conv1d_update(x, state, *rest):
    state.copy_(torch.cat([state[..., 1:], x[..., None]], 2))
    return causal_conv1d_fn(state, *rest)[..., -1]


def off_by_a_little(function):
    return lambda *arguments, **options: function(*arguments, **options) * 1.05


check_results = runpy.run_path(sys.argv[1])["check_results"]
if "flash-attn" in sys.argv[1]:
    kernels = flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
    arguments = "cpu", True, [32]
else:
    kernels, arguments = (causal_conv1d_fn, causal_conv1d_update), ["cpu"]
right = {kernel.__name__: kernel for kernel in kernels}
check_results(SimpleNamespace(**right), *arguments)
for name, kernel in right.items():
    try:
        check_results(SimpleNamespace(**right | {name: off_by_a_little(kernel)}), *arguments)
    except AssertionError:
        continue
    sys.exit(f"A wrong {name} passed.")
