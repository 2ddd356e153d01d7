"""Compare flash-attn's kernels with plain torch. It exits with 77 if there is no GPU."""

import sys
from functools import partial
from importlib.metadata import version
from itertools import accumulate, product

import torch

HEAD_SIZES = 32, 64, 96, 128, 192, 256


def attention(q, k, v, causal=False, kept=1):
    """Of (batch, position, head, size). `kept` multiplies the probabilities, as dropout does."""
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    if causal:  # the last query sees the last key
        queries, keys = scores.shape[-2:]
        later = torch.ones(queries, keys, dtype=torch.bool, device=q.device)
        scores = scores.masked_fill(later.triu(1 + keys - queries), float("-inf"))
    return torch.einsum("bhqk,bkhd->bqhd", (scores.softmax(-1) * kept).to(v.dtype), v)


def packed_attention(q, k, v, lengths, causal):
    """Of sequences that lie one after another."""
    sequences = zip(*(tensor[None].split(lengths, dim=1) for tensor in (q, k, v)), strict=True)
    return torch.cat([attention(*each, causal) for each in sequences], dim=1)[0]


def results(function, inputs, gradient):
    inputs = [tensor.detach().requires_grad_(gradient is not None) for tensor in inputs]
    output = function(*inputs)
    if gradient is None:
        return [output]
    return [output, *torch.autograd.grad(output, inputs, gradient.to(output.dtype))]


def compare(case, kernel, reference, inputs, backward):
    """A kernel may be a few times as far from the exact result as torch is in the same type."""
    gradient = torch.randn_like(inputs[0]) if backward else None
    exact = results(reference, [tensor.double() for tensor in inputs], gradient)
    rounded, actual = results(reference, inputs, gradient), results(kernel, inputs, gradient)
    for name, *tensors in zip(("output", "dq", "dk", "dv"), exact, rounded, actual, strict=False):
        allowed, error = ((each - tensors[0]).abs().max().item() for each in tensors[1:])
        assert error <= 4 * allowed + 1e-4, f"{case}: {name} is off by {error}, torch by {allowed}"


def check_batches(flash, random, size, causal, backward):
    kernel, reference = (partial(f, causal=causal) for f in (flash.flash_attn_func, attention))
    for length in (256, 203):  # one that fills its blocks, and one that does not
        inputs = [random(2, length, 3, size) for _ in "qkv"]
        compare(f"length {length}", kernel, reference, inputs, backward)


def check_variable_length(flash, random, size, causal, backward):
    lengths = [5, 200, 131]
    inputs = [random(sum(lengths), 3, size) for _ in "qkv"]
    starts = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=inputs[0].device)

    def kernel(*qkv):
        return flash.flash_attn_varlen_func(*qkv, starts, starts, 200, 200, causal=causal)

    reference = partial(packed_attention, lengths=lengths, causal=causal)
    compare("variable length", kernel, reference, inputs, backward)


def check_kv_cache(flash, random, size, causal):
    used, new = 700, 4
    caches = [random(2, 1024, 3, size) for _ in "kv"]

    def kernel(q, k, v, splits):
        own = [cache.clone() for cache in caches]
        options = {"cache_seqlens": used, "causal": causal, "num_splits": splits}
        output = flash.flash_attn_with_kvcache(q, *own, k, v, **options)
        for cache, added in zip(own, (k, v), strict=True):
            assert torch.equal(cache[:, used : used + new], added), "the cache was not extended"
        return output

    def reference(q, *added):
        pairs = zip(caches, added, strict=True)
        k, v = (torch.cat([cache[:, :used].to(q.dtype), more], dim=1) for cache, more in pairs)
        return attention(q, k, v, causal)

    inputs = [random(2, new, 3, size) for _ in "qkv"]
    for splits in (1, 3):
        compare(f"{splits} splits", partial(kernel, splits=splits), reference, inputs, False)


def check_dropout(flash, random):
    size, rate = 64, 0.25
    inputs = [random(2, size, 3, size) for _ in "qkv"]
    zeros = torch.zeros_like(inputs[0])

    def next_mask():
        """With the identity as values, the output is the probabilities that were kept."""
        identity = zeros + torch.eye(size).to(zeros)[:, None]
        return flash.flash_attn_func(zeros, zeros, identity, rate).transpose(1, 2) != 0

    def kernel(*qkv):
        torch.manual_seed(1)
        return flash.flash_attn_func(*qkv, rate)

    torch.manual_seed(1)
    mask = next_mask()
    assert abs(mask.float().mean().item() - (1 - rate)) < 0.02, "another share is dropped"
    assert not torch.equal(mask, next_mask()), "the random state does not move on"
    torch.manual_seed(2)
    assert not torch.equal(mask, next_mask()), "the seed is ignored"
    compare("dropout", kernel, partial(attention, kept=mask / (1 - rate)), inputs, True)


def check_launch_error(flash, random):
    """The batch is a grid's second dimension, which ends at 65,535."""
    too_many = random(70_000, 2, 1, 64)
    try:
        flash.flash_attn_func(too_many, too_many, too_many)
    except RuntimeError as error:
        assert "CUDA error: invalid" in str(error), error
    else:
        raise AssertionError("a launch that failed raised nothing")


def check_results(flash, device, is_whole, head_sizes):
    torch.manual_seed(0)
    for dtype in (torch.float16, torch.bfloat16):
        random = partial(torch.randn, dtype=dtype, device=device)
        for size, causal in product(head_sizes, (False, True)):
            print(f"{dtype}, head size {size}, causal {causal}", flush=True)
            check_batches(flash, random, size, causal, is_whole)
            check_variable_length(flash, random, size, causal, is_whole)
            check_kv_cache(flash, random, size, causal)
        if is_whole:
            check_dropout(flash, random)


if __name__ == "__main__":
    import flash_attn

    if not torch.cuda.is_available():
        sys.exit(77)
    whole = ".inference" not in version("flash-attn")
    check_results(flash_attn, "cuda", whole, HEAD_SIZES if whole else (64, 128))
    check_launch_error(flash_attn, partial(torch.randn, dtype=torch.float16, device="cuda"))
