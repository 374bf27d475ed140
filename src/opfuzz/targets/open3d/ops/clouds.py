"""radius_search, continuous_conv and the particle network."""

from typing import Any

from opfuzz.target import Tensor, binds


# Threads fill the hash table, so the neighbours, whose order is not promised, come in any order.
@binds(deterministic=False)
def radius_search(
    points: Tensor, queries: Tensor, *, radius: float, metric: str, ignore_query_point: bool
) -> Tensor:
    import open3d.ml.tf as ml3d

    search = ml3d.layers.FixedRadiusSearch(metric, ignore_query_point, return_distances=True)
    return tuple(search.call(points, queries, radius))


@binds(deterministic=False)  # it sums in that order
def continuous_conv(
    features: Tensor,
    points: Tensor,
    queries: Tensor,
    filters: Tensor,
    *,
    extent: float,
    mapping: str,
    align_corners: bool,
    normalize: bool,
) -> Tensor:
    import open3d.ml.tf as ml3d
    import tensorflow as tf

    found = ml3d.layers.FixedRadiusSearch().call(points, queries, extent / 2)
    return ml3d.ops.continuous_conv(
        filters=filters,
        out_positions=queries,
        extents=tf.constant([[extent]], points.dtype),
        offset=tf.zeros(3, points.dtype),
        inp_positions=points,
        inp_features=features,
        inp_importance=tf.zeros(0, features.dtype),
        neighbors_index=found.neighbors_index,
        neighbors_importance=tf.zeros(0, features.dtype),
        neighbors_row_splits=found.neighbors_row_splits,
        align_corners=align_corners,
        coordinate_mapping=mapping,
        normalize=normalize,
        interpolation="linear",
    )


@binds()
def particle_network() -> Any:
    from opfuzz.targets.open3d.network import ParticleNetwork

    return ParticleNetwork()
