"""The ways in which weights for rows and for columns meet an NCHW image."""

from typing import Protocol

import numpy as np

from opfuzz.dtypes import Array, Shape


class Sampler(Protocol):
    def gather(self, rows: Array, x: Array, columns: Array) -> Array:
        """The samples of `x`."""

    def scatter(self, rows: Array, samples: Array, columns: Array) -> Array:
        """The transpose of `gather`."""

    def aligned(self, of_rows: Array, of_columns: Array) -> tuple[Array, Array]:
        """Facts about each row's and each column's samples, shaped to broadcast with the output."""


class Boxes:
    """Each box has an image, and dense weights: (boxes, P, height) and (boxes, Q, width)."""

    def __init__(self, shape: Shape, images: Array) -> None:
        self._shape = shape
        self._groups = [(n, np.flatnonzero(images == n)) for n in sorted(set(images.tolist()))]

    def gather(self, rows: Array, x: Array, columns: Array) -> Array:
        _, channels, height, width = self._shape
        p, q = rows.shape[1], columns.shape[1]
        out = np.empty((len(rows), p, channels, q))
        for image, own in self._groups:
            flat = x[image].swapaxes(0, 1).reshape(height, channels * width)
            strips = (rows[own].reshape(-1, height) @ flat).reshape(len(own), p * channels, width)
            out[own] = (strips @ columns[own].swapaxes(1, 2)).reshape(len(own), p, channels, q)
        return out.swapaxes(1, 2)

    def scatter(self, rows: Array, samples: Array, columns: Array) -> Array:
        batch, channels, height, width = self._shape
        p, q = rows.shape[1], columns.shape[1]
        out = np.zeros((batch, height, channels, width))
        for image, own in self._groups:
            strips = samples[own].swapaxes(1, 2).reshape(len(own), p * channels, q) @ columns[own]
            flat = rows[own].reshape(-1, height).T @ strips.reshape(len(own) * p, channels * width)
            out[image] = flat.reshape(height, channels, width)
        return out.swapaxes(1, 2)

    def aligned(self, of_rows: Array, of_columns: Array) -> tuple[Array, Array]:
        return of_rows[:, None, :, None], of_columns[:, None, None, :]
