"""Compare mmcv's deformable convolution and box overlaps with plain torch. 77: no GPU."""

import sys

import torch
from mmcv.ops import box_iou_rotated, deform_conv2d


def compare(device):
    torch.manual_seed(0)
    image = torch.randn(2, 4, 10, 10, dtype=torch.float64, device=device)
    weight = torch.randn(6, 4, 3, 3, dtype=torch.float64, device=device)
    # Sampling every point one pixel further down and right is a convolution of the moved image.
    offset = torch.ones(2, 18, 8, 8, dtype=torch.float64, device=device)
    moved = torch.nn.functional.pad(image[..., 1:, 1:], (0, 1, 0, 1))
    expected = torch.nn.functional.conv2d(moved, weight)
    torch.testing.assert_close(deform_conv2d(image, offset, weight), expected)

    centres = torch.rand(16, 2, device=device) * 4
    sizes = torch.rand(16, 2, device=device) * 4 + 1
    low = torch.maximum((centres - sizes / 2)[:, None], centres - sizes / 2)
    high = torch.minimum((centres + sizes / 2)[:, None], centres + sizes / 2)
    shared = (high - low).clamp(min=0).prod(-1)
    expected = shared / (sizes.prod(-1)[:, None] + sizes.prod(-1) - shared)
    boxes = torch.cat([centres, sizes, torch.zeros(16, 1, device=device)], dim=1)
    torch.testing.assert_close(box_iou_rotated(boxes, boxes), expected, atol=1e-3, rtol=1e-3)


compare("cpu")
if not torch.cuda.is_available():
    sys.exit(77)
compare("cuda")
