"""conv2d and conv_transpose2d."""

from opfuzz.target import Tensor, binds
from opfuzz.targets.onnxruntime.node import run_node

Pair = tuple[int, int]


@binds()
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Tensor:
    return run_node(
        "Conv",
        [x, weight, bias],
        opset=22,
        strides=stride,
        pads=padding * 2,
        dilations=dilation,
        group=groups,
    )


@binds()
def conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    stride: Pair,
    padding: Pair,
    output_padding: Pair,
    dilation: Pair,
    groups: int,
) -> Tensor:
    return run_node(
        "ConvTranspose",
        [x, weight, bias],
        opset=22,
        strides=stride,
        pads=padding * 2,
        output_padding=output_padding,
        dilations=dilation,
        group=groups,
    )
