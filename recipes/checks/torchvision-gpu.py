"""Compare torchvision's CUDA kernels with its CPU ones. 77: no GPU."""

import sys

import torch
import torchvision

if not torch.cuda.is_available():
    sys.exit(77)
torch.manual_seed(0)
corners = torch.rand(64, 2) * 20
boxes, scores = torch.cat([corners, corners + 1 + torch.rand(64, 2) * 10], 1), torch.rand(64)
kept = torchvision.ops.nms(boxes.cuda(), scores.cuda(), 0.3)
torch.testing.assert_close(kept.cpu(), torchvision.ops.nms(boxes, scores, 0.3))

image = torch.randn(1, 3, 32, 32)
actual = torchvision.ops.roi_align(image.cuda(), [boxes.cuda()], 4)
expected = torchvision.ops.roi_align(image, [boxes], 4)
torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=1e-4)
