"""Compare gsplat's kernels with its own versions in plain torch, and draw a splat. 77: no GPU."""

import sys

import gsplat
import torch
from gsplat.cuda import _torch_impl as plain

torch.manual_seed(0)
quats, scales = torch.randn(100, 4), torch.rand(100, 3) + 0.5
directions, coefficients = torch.randn(100, 3), torch.randn(100, 16, 3)
covariances = plain._quat_scale_to_covar_preci(quats, scales)[0]
colours = plain._spherical_harmonics(3, directions, coefficients)
if not torch.cuda.is_available():
    sys.exit(77)

actual = gsplat.quat_scale_to_covar_preci(quats.cuda(), scales.cuda())[0]
torch.testing.assert_close(actual.cpu(), covariances, atol=1e-3, rtol=1e-3)
actual = gsplat.spherical_harmonics(3, directions.cuda(), coefficients.cuda())
torch.testing.assert_close(actual.cpu(), colours, atol=1e-3, rtol=1e-3)

# One half-opaque red ball, whose centre falls on the middle of pixel (16, 16).
with torch.device("cuda"):
    ball = torch.tensor([[0.0, 0, 4]]), torch.tensor([[1.0, 0, 0, 0]]), torch.full((1, 3), 0.2)
    opacity, red = torch.tensor([0.5], requires_grad=True), torch.tensor([[1.0, 0, 0]])
    camera = torch.eye(4)[None], torch.tensor([[[32, 0, 16.5], [0, 32, 16.5], [0, 0, 1]]])
image = gsplat.rasterization(*ball, opacity, red, *camera, 32, 32)[0][0]
torch.testing.assert_close(image[16, 16], 0.5 * red[0], atol=1e-3, rtol=0)
assert image[0, 0].sum() == 0
image[16, 16, 0].backward()
torch.testing.assert_close(opacity.grad.cpu(), torch.ones(1), atol=1e-3, rtol=0)
