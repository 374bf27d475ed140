"""roi_align and ps_roi_align: each bin of a box is the mean of a grid of bilinear samples."""

from dataclasses import dataclass

import numpy as np

from opfuzz.dtypes import Array
from opfuzz.errors import Unsupported, require
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.ball import Ball
from opfuzz.references.coordinates import between, is_power_of_two, slack_of
from opfuzz.references.image_rules import checked_rois
from opfuzz.references.resampling import resampled
from opfuzz.references.samplers import Boxes
from opfuzz.references.taps import Taps, linear

_MOST_SAMPLES = 5_000_000


def roi_align(
    x: Ball,
    rois: Ball,
    *,
    output_size: tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Ball:
    images, corners = checked_rois(x, rois, output_size, spatial_scale)
    exact = bool(is_power_of_two(spatial_scale))
    rows, columns = (
        _Axis(side, bins, aligned, exact, x.arithmetic).weights(ends, sampling_ratio)
        for side, bins, ends in zip(
            x.shape[2:], output_size, (corners[:, 1::2], corners[:, 0::2]), strict=True
        )
    )
    return resampled(x, Boxes(x.shape, images), rows, columns)


def ps_roi_align(
    x: Ball, rois: Ball, *, output_size: tuple[int, int], spatial_scale: float, sampling_ratio: int
) -> Ball:
    """An aligned roi_align in which each bin has input channels of its own."""
    pooled = roi_align(
        x,
        rois,
        output_size=output_size,
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=True,
    )
    p, q = output_size
    require(x.shape[1] % (p * q) == 0, "the channels must be a multiple of the bins")
    if sampling_ratio <= 0:
        # The mean of no samples is not defined. torchvision gives NaN here, and 0 in roi_align.
        starts, ends = np.hsplit(rois.mid[:, 1:] * spatial_scale, 2)
        slack = 8 * x.arithmetic.step_roundoff * (np.abs(starts) + np.abs(ends) + 1)
        pooled = pooled.undecided_where((ends - starts <= slack).any(1)[:, None, None, None])
    channels = np.arange(x.shape[1]).reshape(-1, p, q)
    return pooled[:, channels, np.arange(p)[:, None], np.arange(q)]


@dataclass(frozen=True)
class _Axis:
    """The sampling along the height, or along the width: the two are independent."""

    side: int
    bins: int
    aligned: bool
    exact_scale: bool
    arithmetic: Arithmetic

    def weights(self, ends: Array, sampling_ratio: int) -> Taps:
        """(boxes, bins, side), from where each box starts and ends."""
        length = ends[:, 1] - ends[:, 0]
        if sampling_ratio > 0:
            return self._mean(ends, np.full(len(ends), sampling_ratio))
        slack = self._slack(ends, 1)
        counts, fewest, most = (
            np.maximum(np.ceil(self._bin(length + error)), 0) for error in (0, -slack, slack)
        )
        taps = self._mean(ends, counts)
        if (open_ := fewest != most).any():
            # A bin within rounding of a whole number of pixels may get either count.
            others = np.where(fewest < counts, counts - 1, counts + 1)
            other = self._mean(ends[open_], others[open_])
            gap = np.abs(other.mid - taps.mid[open_])
            taps.rad[open_] = np.maximum(taps.rad[open_], other.rad + gap)
            taps.reads[open_] = np.maximum(taps.reads[open_], other.reads)
            taps.lost[open_] |= other.lost | (most - fewest > 1)[open_, None]
        return taps

    def _bin(self, length: Array) -> Array:
        return (length if self.aligned else np.maximum(length, 1)) / self.bins

    def _slack(self, ends: Array, counts: Array | int) -> Array:
        first, last = ends.T
        return slack_of(
            self.arithmetic,
            np.abs(first) + np.abs(last) + 1,
            (first, last, 0.5, self._bin(last - first) / (2 * counts)),
            exact_if=self.exact_scale & is_power_of_two(self.bins * counts),
            roundings=8,
        )

    def _mean(self, ends: Array, counts: Array) -> Taps:
        """The weights of `counts` samples in each bin. With none, they are all zero."""
        most = counts.max(initial=1)
        if len(ends) * self.bins * most > _MOST_SAMPLES:
            raise Unsupported("the boxes take too many samples for the reference")
        sample, divisor = np.arange(most), np.maximum(counts, 1)
        slack = self._slack(ends, divisor)[:, None, None]
        first, last, counts, divisor = (v[:, None, None] for v in (*ends.T, counts, divisor))
        steps = np.arange(self.bins)[:, None] + (sample + 0.5) / divisor
        at = first - 0.5 * self.aligned + steps * self._bin(last - first)
        # Up to a pixel beyond the outer centres a sample takes the edge's value; farther, zero.
        taps = linear(np.minimum(np.maximum(at, 0), self.side - 1), slack, self.arithmetic)
        taps = taps.clamped(self.side).gated(*between(at, slack, -1, self.side))
        return taps.pooled((sample < counts) / divisor, self.side)
