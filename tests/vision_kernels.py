"""Vision kernels in float32 NumPy that round unlike the frameworks', each with bugs to turn on."""

import numpy as np

F = np.float32


def _blend(x, axis, at, last):
    low = np.floor(at).astype(int)
    share = (at - low.astype(F)).reshape(-1, *[1] * (x.ndim - 1 - axis))
    first, second = x.take(low, axis), x.take(np.minimum(low + 1, last), axis)
    return first + (second - first) * share


def roi_align(x, rois, *, output_size, spatial_scale, sampling_ratio, aligned, bug=None):
    out = np.zeros((len(rois), x.shape[1], *output_size), F)
    for index, roi in enumerate(rois):
        values, count = x[0 if bug == "first image" else int(roi[0])], 1
        for axis, ends, bins in zip((1, 2), (roi[2::2], roi[1::2]), output_size, strict=True):
            side, (start, end) = values.shape[axis], ends * F(spatial_scale) - F(aligned / 2)
            size = end - start if aligned and bug != "always one pixel" else max(end - start, F(1))
            step = size * (F(1) / F(bins))
            adaptive = np.floor(step) + 1 if bug == "one more sample" else np.ceil(step)
            samples = sampling_ratio if sampling_ratio > 0 else max(int(adaptive), 0)
            at = start + (np.arange(bins * samples, dtype=F) + F(0.5)) * (step / F(samples or 1))
            inside = (at > -1) if bug == "open low border" else (at >= -1)
            inside &= (at < side) if bug == "open high border" else (at <= side)
            last = max(side - 2, 0) if bug == "short clamp" else side - 1
            sampled = np.moveaxis(_blend(values, axis, at.clip(0, last), last), axis, -1)
            grouped = (sampled * inside).reshape(*sampled.shape[:-1], bins, samples)
            values, count = np.moveaxis(grouped.sum(-1), -1, axis), count * samples
        out[index] = values * (F(1) / F(count or 1))
    return out


def roi_pool(x, rois, *, output_size, spatial_scale, bug=None):
    out = np.zeros((len(rois), x.shape[1], *output_size), F)
    for index, roi in enumerate(rois):
        scaled = (roi[1:] * F(spatial_scale)).astype(float)
        away = np.copysign(np.floor(abs(scaled) + 0.5), scaled)
        corners, spans = np.rint(scaled) if bug == "half to even" else away, []
        for (first, last), bins in zip((corners[1::2], corners[::2]), output_size, strict=True):
            step = F(max(last - first + 1, 1)) * (F(1) / F(bins))
            edges = np.arange(bins + 1, dtype=F) * step
            stops = np.floor(edges[1:]) + 1 if bug == "one more pixel" else np.ceil(edges[1:])
            limits = np.maximum([np.floor(edges[:-1]) + first, stops + first], 0).astype(int)
            spans.append([slice(*pair) for pair in limits.T])
        for p, q in np.ndindex(*output_size):
            if (window := x[int(roi[0]), :, spans[0][p], spans[1][q]]).size:
                out[index, :, p, q] = window.max((1, 2))
    return out


def crop_and_resize(x, boxes, box_indices, *, crop_size, method, extrapolation_value, bug=None):
    out = np.zeros((len(boxes), x.shape[1], *crop_size), F)
    for index, box in enumerate(boxes):
        values, inside = x[box_indices[index]], []
        for axis, (first, end), count in zip((1, 2), (box[::2], box[1::2]), crop_size, strict=True):
            last = values.shape[axis] - 1
            share = np.linspace(0, 1, count, dtype=F) if count > 1 else np.array([0.5], F)
            at = (first * (1 - share) + end * share) * F(last)
            inside.append((at >= 0) & (at < last if bug == "open border" else at <= last))
            at = at.clip(0, last)
            nearest = np.rint(at) if bug == "half to even" else np.floor(at.astype(float) + 0.5)
            if method == "nearest":
                values = values.take(nearest.astype(int), axis)
            else:
                values = _blend(values, axis, at, last)
        out[index] = np.where(np.outer(*inside), values, F(extrapolation_value))
    return out


def nms(boxes, scores, *, iou_threshold, bug=None):
    extra, kept = F(bug == "pixel areas"), []
    areas = (boxes[:, 2:] - boxes[:, :2] + extra).prod(1)
    # Of equal scores, the last box comes first.
    order = np.argsort(scores, kind="stable")[::-1]
    for place, box in enumerate(order):
        rivals = order[:place] if bug == "dropped boxes suppress" else np.array(kept, int)
        ends = np.minimum(boxes[box, 2:], boxes[rivals, 2:])
        common = np.maximum(ends - np.maximum(boxes[box, :2], boxes[rivals, :2]) + extra, 0).prod(1)
        iou = common / (areas[box] + areas[rivals] - common)
        above = (iou >= iou_threshold) & (iou > 0) if bug == ">=" else iou > iou_threshold
        if not above.any():
            kept.append(box)
    return np.array(sorted(kept) if bug == "unsorted" else kept, np.int64)


def interpolate(x, *, size, scale_factor, mode, align_corners, bug=None):
    for axis in (2, 3):
        side = x.shape[axis]
        count = size[axis - 2] if size else int(side * scale_factor[axis - 2])
        by_size = size or bug == "recomputed scale"
        zoom = F(count) / F(side) if by_size else F(scale_factor[axis - 2])
        place = np.arange(count, dtype=F)
        if mode == "nearest":
            at = np.ceil(place / zoom) - 1 if bug == "low at ties" else place / zoom
            x = x.take(at.astype(int).clip(0, side - 1), axis)
            continue
        at = (place + F(0.5)) / zoom - F(0.5)
        if align_corners:
            at = place / F(max(count - 1, 1)) * F(side - 1)
        if mode == "bilinear":
            x = _blend(x, axis, at.clip(0, side - 1), side - 1)
            continue
        a, total = F(-0.5 if bug == "other cubic" else -0.75), 0
        for pixel in (np.floor(at) + F(step) for step in (2, 1, 0, -1)):
            t = abs(at - pixel).reshape(-1, *[1] * (3 - axis))
            inner, outer = (a + 2) * t**3 - (a + 3) * t**2 + 1, a * (t**3 - 5 * t**2 + 8 * t - 4)
            values = x.take(pixel.astype(int).clip(0, side - 1), axis)
            total = total + np.where(t <= 1, inner, outer) * values
        x = total
    return x


def grid_sample(x, grid, *, mode, padding_mode, align_corners, bug=None):
    """Without bicubic and reflection."""
    sides, images = np.array(x.shape[:1:-1], F), np.arange(len(x))[:, None, None]
    at = grid * ((sides - F(align_corners)) / 2) + (sides - 1) / 2
    at = at.clip(0, sides - 1) if padding_mode == "border" else at.clip(-3, sides + 3)

    def read(pixels):
        column, row = np.moveaxis(pixels.clip(0, sides - 1).astype(int), -1, 0)
        inside = ((pixels >= 0) & (pixels < sides + (bug == "one pixel more"))).all(-1)
        return np.where(inside[..., None], x[images, :, row, column], F(0))

    if mode == "nearest":
        out = read(np.floor(at + 0.5) if bug == "half up" else np.rint(at))
    else:
        corners = [np.floor(at) + np.array(corner, F) for corner in np.ndindex(2, 2)]
        out = sum(read(c) * (1 - abs(at - c)).prod(-1, keepdims=True) for c in corners)
    return np.moveaxis(out, -1, 1)
