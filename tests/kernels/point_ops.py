"""Other right ways, and some wrong ones, to compute the ops of the two workloads."""

import numpy as np

import opfuzz

rotation = opfuzz.kernel("fit_rotation", framework="numpy")
skinning = opfuzz.kernel("skinning", framework="numpy")
search = opfuzz.kernel("radius_search", framework="numpy")


def kabsch(source, target, centre=True, proper=True):
    s, t = (p - centre * p.mean(axis=1, keepdims=True) for p in (source, target))
    with np.errstate(all="ignore"):
        u, _, vt = np.linalg.svd(np.nan_to_num(t.swapaxes(1, 2) @ s, posinf=0, neginf=0))
    if proper:
        u[:, :, 2] *= np.sign(np.linalg.det(u @ vt))[:, None]
    return u @ vt


@rotation
def by_svd(source, target):
    return kabsch(source, target)


@rotation
def may_reflect(source, target):
    return kabsch(source, target, proper=False)


@rotation
def uncentred(source, target):
    return kabsch(source, target, centre=False)


def blended(vertices, weights, indices, transforms):
    with np.errstate(all="ignore"):
        matrices = (weights[..., None, None] * transforms[:, indices]).sum(axis=2)
        return (matrices[..., :3, :3] * vertices[:, :, None]).sum(axis=3) + matrices[..., :3, 3]


@skinning
def blends_matrices(vertices, weights, indices, transforms):
    return blended(vertices, weights, indices, transforms)


@skinning
def only_64_joints(vertices, weights, indices, transforms):
    return blended(vertices, weights, indices % 64, transforms)


def neighbours(points, queries, radius, metric, ignore_query_point, most=None):
    gaps = np.abs(points - queries[:, None])
    distances = {"L2": (gaps**2).sum(2), "L1": gaps.sum(2), "Linf": gaps.max(2)}[metric]
    near = distances <= (radius**2 if metric == "L2" else radius)
    near &= gaps.any(2) | (not ignore_query_point)
    near &= near.cumsum(1) <= (most or len(points))
    return np.nonzero(near)[1], np.append(0, near.sum(1).cumsum()), distances[near]


@search
def brute_force(points, queries, *, radius, metric, ignore_query_point):
    return neighbours(points, queries, radius, metric, ignore_query_point)


@search
def at_most_16(points, queries, *, radius, metric, ignore_query_point):
    return neighbours(points, queries, radius, metric, ignore_query_point, most=16)
