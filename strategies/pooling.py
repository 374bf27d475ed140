"""Calls of max_pool2d and avg_pool2d."""

from dataclasses import replace

from hypothesis import strategies as st

from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import long_sides, short_sides, sides
from opfuzz.strategies.windows import BATCHES, large_images, pairs, trimmed

_PLANS = (*("small", "channels", "image", "small", "channels", "image", "global") * 4, "large")
_KERNELS = pairs((2, 3, 2, 3, 1, 4, 3, 5, 2, 7, 13))
_STRIDES = pairs((2, 1, 2, 3, 1, 2, 4))
_SHORT_IMAGES = pairs((5, 1, 2, 3, 4, 6, 7, 8, 9, 12))
_MOST_TAPS = 30_000


@st.composite
def _pooling(draw: st.DrawFn, op: str, dtype: str) -> Recipe:
    plan = draw(st.sampled_from(_PLANS))
    images = {
        "image": sides(2, budget=1000, empty=False),
        "global": sides(2, budget=4000, empty=False),
        "large": large_images(),
    }
    image = list(draw(images.get(plan, _SHORT_IMAGES)))
    ceil_mode = draw(st.sampled_from((True, False)))
    if plan == "global":
        kernel, stride, padding = tuple(image), draw(_STRIDES), (0, 0)
    else:
        kernel = draw(_KERNELS)
        if image[0] * image[1] > 2000:
            kernel = (min(kernel[0], image[0], 3), min(kernel[1], image[1], 3))
        stride = draw(st.one_of(st.just(kernel), _STRIDES, _STRIDES))
        wanted = draw(pairs((0, 1, 0, 6)))
        padding = (min(wanted[0], kernel[0] // 2), min(wanted[1], kernel[1] // 2))
        overhangs = ceil_mode and draw(st.sampled_from((True, True, False)))
        for axis in (0, 1):
            least = kernel[axis] - 2 * padding[axis]
            # With ceil_mode, even the first window may be larger than the image.
            if image[axis] < least - (stride[axis] - 1 if ceil_mode else 0):
                image[axis] += least - 1
            if overhangs and (image[axis] - least) % stride[axis] == 0:
                image[axis] += 1
    taps = 1
    for side, size, step, pad in zip(image, kernel, stride, padding, strict=True):
        taps *= size * (max(side + 2 * pad - size, 0) // step + 1)
    sizes = {
        "batch": draw(st.sampled_from(BATCHES)),
        "channels": draw(long_sides(260) if plan == "channels" else short_sides()),
    }
    sizes = trimmed(sizes, (), lambda batch, channels: batch * channels * taps > _MOST_TAPS)
    attrs = {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    return Recipe(op, {"x": Input((*sizes.values(), *image), dtype)}, attrs)


def max_pool2d(dtype: str) -> st.SearchStrategy[Recipe]:
    return _pooling("max_pool2d", dtype)


@st.composite
def avg_pool2d(draw: st.DrawFn, dtype: str) -> Recipe:
    recipe = draw(_pooling("avg_pool2d", dtype))
    counts_padding = draw(st.sampled_from((True, False)))
    return replace(recipe, attrs={**recipe.attrs, "count_include_pad": counts_padding})
