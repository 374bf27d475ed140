"""Values for a network's parameters and statistics."""

import numpy as np

from opfuzz.core.dtypes import Array, Shape, cast, float_format
from opfuzz.core.large import pooled
from opfuzz.strategies.values import Fill, Source, choose, finite


def around(initial: Array, *, is_statistic: bool = False) -> Fill:
    """Mostly near the initial values, which keep a deep network from saturating.

    A statistic that starts out positive stays so, since it may be a variance.
    """
    spread = float(np.sqrt(np.square(initial).mean())) if initial.any() else 1.0
    is_positive = is_statistic and bool((initial > 0).all())

    def fill(source: Source, shape: Shape, dtype: str) -> Array:
        return pooled(shape, lambda part: draw(source, part, dtype))

    def draw(source: Source, shape: Shape, dtype: str) -> Array:
        distance = choose(source.rng, (0.0, 0.1, 0.1, 0.5, 0.5, 1.0, 2.0, None, None))
        if distance is None:
            tame = Source.pick(source.rng, tame=True)
            values = finite(tame, shape, "float64")
        else:
            values = np.resize(initial, shape) + distance * spread * source.rng.standard_normal(
                shape
            )
        values = np.abs(values) + 0.01 * spread if is_positive else values
        largest = float_format(dtype).largest
        return cast(np.clip(values, -largest, largest), dtype)

    return fill
