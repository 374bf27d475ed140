"""conv2d and conv_transpose2d."""

from opfuzz.case import Case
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


def _output_padding_past_stride(case: Case) -> str | None:
    past = any(case.attrs["output_padding"][a] >= case.attrs["stride"][a] for a in (0, 1))
    return "ConvTranspose takes no output padding of a stride or more" if past else None


@binds(refuses=_output_padding_past_stride)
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
