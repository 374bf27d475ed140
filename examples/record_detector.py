"""Seeds from a small Faster R-CNN with random weights.

python examples/record_detector.py [FOLDER]
"""

import sys

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

import opfuzz

torch.manual_seed(0)
model = fasterrcnn_mobilenet_v3_large_320_fpn(
    weights=None,
    weights_backbone=None,
    num_classes=3,
    min_size=128,
    max_size=160,
    rpn_post_nms_top_n_test=20,
).eval()
images = [torch.rand(3, 96, 120)]

with torch.no_grad():
    print(opfuzz.record(model, images, to=sys.argv[1] if sys.argv[1:] else None, per_op=4))
