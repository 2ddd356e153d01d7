"""Compare causal-conv1d's kernels with plain torch. It exits with 77 if there is no GPU."""

import sys
from functools import partial
from itertools import product

import torch

# Of the largest value in a result.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
CHANNELS = 72


def convolve(x, weight, bias, activation=None):
    """Of (batch, channel, position): each position sees itself and those just before it."""
    width, length = weight.shape[1], x.shape[2]
    padded = torch.nn.functional.pad(x, (width - 1, 0))
    taps = (padded[:, :, n : n + length] * weight[:, n, None] for n in range(width))
    output = sum(taps) + bias[:, None]
    return output * output.sigmoid() if activation else output


def assert_close(name, actual, exact, dtype):
    error = ((actual - exact).abs().max() / exact.abs().max()).item()
    assert error <= TOLERANCES[dtype], f"{name} is off by {error} of its largest value"


def check_sequence(package, x, weight, bias, activation):
    inputs = [tensor.detach().requires_grad_() for tensor in (x, weight, bias)]
    doubles = [tensor.detach().double().requires_grad_() for tensor in inputs]
    actual = package.causal_conv1d_fn(*inputs, activation=activation)
    exact, gradient = convolve(*doubles, activation), torch.randn_like(actual)
    assert_close("the output", actual, exact, x.dtype)
    actual.backward(gradient)
    exact.backward(gradient.double())
    for name, ours, theirs in zip(("dx", "dweight", "dbias"), inputs, doubles, strict=True):
        assert_close(name, ours.grad, theirs.grad, x.dtype)


def check_update(package, x, weight, bias, activation):
    """Going through a sequence one position at a time gives what the whole does."""
    state = x.new_zeros(*x.shape[:2], weight.shape[1])
    steps = [
        package.causal_conv1d_update(column.contiguous(), state, weight, bias, activation)
        for column in x.unbind(2)
    ]
    exact = convolve(x.double(), weight.double(), bias.double(), activation)
    assert_close("the update", torch.stack(steps, 2), exact, x.dtype)
    assert torch.equal(state, x[:, :, -weight.shape[1] :]), "the state is not the last inputs"


def check_launch_error(package):
    """The channels are a grid's second dimension, which ends at 65,535."""
    x, weight = torch.zeros(1, 70_000, 8, device="cuda"), torch.zeros(70_000, 4, device="cuda")
    try:
        package.causal_conv1d_fn(x, weight)
    except RuntimeError as error:
        assert "CUDA error: invalid" in str(error), error
    else:
        raise AssertionError("a launch that failed raised nothing")


def check_results(package, device):
    torch.manual_seed(0)
    for dtype, width, activation in product(TOLERANCES, (2, 3, 4), (None, "silu")):
        print(f"{dtype}, width {width}, activation {activation}", flush=True)
        random = partial(torch.randn, dtype=dtype, device=device)
        rest = random(CHANNELS, width), random(CHANNELS), activation
        for length in (1024, 151):  # with and without vector loads
            check_sequence(package, random(2, CHANNELS, length), *rest)
            check_sequence(package, random(2, length, CHANNELS).transpose(1, 2), *rest)
        check_update(package, random(2, CHANNELS, 9), *rest)


if __name__ == "__main__":
    import causal_conv1d

    if not torch.cuda.is_available():
        sys.exit(77)
    check_results(causal_conv1d, "cuda")
    check_launch_error(causal_conv1d)
