"""skinning and fit_rotation. A Warp kernel checks no bounds, so its launcher checks everything."""

from opfuzz.target import Tensor, binds


@binds()
def skinning(vertices: Tensor, weights: Tensor, indices: Tensor, transforms: Tensor) -> Tensor:
    import warp as wp

    from opfuzz.targets.warp.skinning import blend

    batch, count, coordinates = vertices.shape
    if coordinates != 3 or transforms.shape[0] != batch or transforms.shape[2:] != (4, 4):
        raise ValueError("vertices must be (batch, count, 3) and transforms (batch, joints, 4, 4)")
    if weights.ndim != 2 or weights.shape[0] != count or indices.shape != weights.shape:
        raise ValueError("weights and indices must both be (count, influences)")
    if not vertices.dtype == weights.dtype == transforms.dtype:
        raise TypeError("vertices, weights and transforms must have one dtype")
    joints = indices.numpy()
    if ((joints < 0) | (joints >= transforms.shape[1])).any():
        raise IndexError("an index names no joint")
    inputs = [vertices, weights, indices, transforms]
    out = wp.zeros_like(vertices, requires_grad=any(t.requires_grad for t in inputs))
    wp.launch(blend, dim=out.shape, inputs=inputs, outputs=[out], device=out.device)
    return out


@binds()
def fit_rotation(source: Tensor, target: Tensor) -> Tensor:
    import warp as wp

    from opfuzz.targets.warp.rotation import fit

    batch, count, coordinates = source.shape
    if coordinates != 3 or count == 0 or target.shape != source.shape:
        raise ValueError("source and target must both be (batch, points, 3), with a point or more")
    if source.dtype != target.dtype:
        raise TypeError("source and target must have one dtype")
    out = wp.zeros((batch, 3, 3), dtype=source.dtype, device=source.device)
    wp.launch(fit, dim=batch, inputs=[source, target], outputs=[out], device=out.device)
    return out
