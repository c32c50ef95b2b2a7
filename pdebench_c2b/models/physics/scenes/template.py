"""Fields that are a background and a few deformed copies of one template, whose shape is free.

A copy has a value v, a centre c and a matrix A, and covers the point p by the share α = T(A(p − c)).
The template T is a cubic spline on [−1, 1] along each axis, and zero outside.
"""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline, NdBSpline
from scipy.linalg import cho_factor, cho_solve

from pdebench_c2b.core.grid import Array

_COEFFICIENTS = 12, 40
"""The fewest and the most along each axis. Between these, a template is about as detailed as the mesh."""
_TABLE = 256
"""T is read from a table with so many points along each axis, by one step of Taylor's series."""
_SMOOTHING = 1e-4
"""Of the spline, relative to the weight of the data. It settles the coefficients that no cell reaches."""
_FOLLOWING = 0.97
"""Below 1, since otherwise nothing would stop the template from growing as all its copies shrink."""


@dataclass(frozen=True, eq=False)
class Template:
    """Each copy in turn adds α(v − `opacity` · what lies under it) to the field."""

    points: Array
    """(dimension, cell), within the unit cube"""
    coefficients: Array
    background: Array
    opacity: Array
    """0 if copies add up, and 1 if they hide each other."""

    @classmethod
    def blank(cls, points: Array, opacity: float) -> Self:
        """A raised cosine, from which learning starts."""
        count = int(np.clip(1.25 * points.shape[1] ** (1 / len(points)), *_COEFFICIENTS))
        radius = np.linalg.norm(np.meshgrid(*[_knots(count)[5:-5]] * len(points)), axis=0)
        bump = np.cos(np.minimum(radius / 0.6, 1) * np.pi / 2) ** 2
        return cls(points, bump, np.array(0.0), np.array(opacity))

    def draw(self, copies: Array, present: Array) -> Array:
        """Flat fields (scene, cell) from `copies` (scene, slot, parameter), of which some are `present`."""
        return self._layers(copies, self._shares(copies, present)[0])[0]

    def linearized(self, copies: Array, present: Array) -> tuple[Array, Array]:
        """The fields, and their derivatives (scene, slot × parameter, cell)."""
        shares, slopes = self._shares(copies, present)
        fields, by_value, by_share = self._layers(copies, shares)
        _, _, matrices = self.unpacked(copies.astype(np.float32))
        dimensions, cells = self.points.shape
        slopes *= by_share[:, :, None]
        derivatives = np.empty((*copies.shape, cells), np.float32)
        derivatives[:, :, 0] = by_value
        derivatives[:, :, 1 : 1 + dimensions] = -matrices.mT @ slopes
        offsets = self._homogeneous[:-1] - copies[..., 1 : 1 + dimensions, None].astype(np.float32)
        for axis in range(dimensions):
            start = 1 + dimensions * (axis + 1)
            np.multiply(slopes[:, :, axis, None], offsets, out=derivatives[:, :, start : start + dimensions])
        return fields, derivatives.reshape(len(copies), -1, cells)

    def unpacked(self, copies: Array) -> tuple[Array, Array, Array]:
        """Views of v, c and A."""
        dimensions = len(self.points)
        matrices = copies[..., 1 + dimensions :].reshape(*copies.shape[:-1], dimensions, dimensions)
        return copies[..., 0], copies[..., 1 : 1 + dimensions], matrices

    def improved(self, copies: Array, present: Array, fields: Array, weights: Array) -> Self:
        """After a Gauss–Newton step of the spline and the background toward `fields`, each with its weight."""
        drawn, derivatives = self.linearized(copies, present)
        design = sparse.diags(np.repeat(weights, fields.shape[1])) @ self._design(copies, present)
        normal, descent = (
            (design.T @ design).toarray(),
            design.T @ ((fields - drawn) * weights[:, None]).ravel(),
        )
        count = len(self.coefficients)
        line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (count, count))
        laplacian = functools.reduce(sparse.kronsum, [line] * len(self.points))
        roughness = (
            _SMOOTHING
            * (normal.diagonal()[:-1].mean() or 1)
            * sparse.block_diag([laplacian @ laplacian, [[0]]])
        )
        # The copies will adapt to the new spline, so what they can mimic is taken out of the equations.
        bases = np.linalg.qr(derivatives.mT.astype(float))[0].mT
        spans = [
            span[: used * copies.shape[2]] for span, used in zip(bases, present.sum(axis=1), strict=True)
        ]
        mimicked = (sparse.block_diag(spans, "csr") @ design).toarray()
        normal -= _FOLLOWING * (mimicked.T @ mimicked)
        old = np.append(self.coefficients, self.background)
        new = old + cho_solve(cho_factor(normal + roughness), descent - roughness @ old)
        return replace(
            self, coefficients=new[:-1].reshape(self.coefficients.shape), background=np.array(new[-1])
        )

    def _design(self, copies: Array, present: Array) -> sparse.csr_array:
        """The derivatives of all fields by the coefficients and the background: (scene × cell, coefficient + 1)."""
        by_share = self._layers(copies, self._shares(copies, present)[0])[2]
        places = np.moveaxis(self._places(copies), 2, -1).astype(float)
        scene, slot, cell = np.nonzero((np.abs(places) < 1).all(axis=-1) & present[..., None])
        (dimensions, cells), count = self.points.shape, len(self.coefficients)
        numbers = np.arange((count + 6) ** dimensions).reshape((count + 6,) * dimensions)
        basis = sparse.csr_array((0, numbers.size))
        if len(scene):
            found = NdBSpline.design_matrix(places[scene, slot, cell], (_knots(count),) * dimensions, 3)
            basis = sparse.csr_array((found.data, found.indices, found.indptr), (len(scene), numbers.size))
        entries = by_share[scene, slot, cell], (scene * cells + cell, np.arange(len(scene)))
        design = sparse.csr_array(entries, (len(copies) * cells, len(scene))) @ basis
        inner = numbers[(slice(3, -3),) * dimensions].ravel()
        return sparse.hstack([design[:, inner], np.ones((design.shape[0], 1))], "csr")

    @functools.cached_property
    def _homogeneous(self) -> Array:
        return np.vstack([self.points, np.ones(self.points.shape[1])]).astype(np.float32)

    @functools.cached_property
    def _tables(self) -> Array:
        """T, and then its derivative along each axis: (1 + dimensions, entry)."""
        count = len(self.coefficients)
        splines = BSpline(_knots(count), np.eye(count + 6, count, -3), 3)
        bases = [splines(np.linspace(-1, 1, _TABLE), order).T for order in (0, 1)]
        tables = []
        for along in range(-1, len(self.points)):
            table = self.coefficients
            for axis in range(len(self.points)):
                table = np.tensordot(table, bases[axis == along], (0, 0))
            tables.append(table.ravel())
        return np.array(tables, np.float32)

    def _places(self, copies: Array) -> Array:
        """A(p − c): (scene, slot, dimension, cell)."""
        _, centres, matrices = self.unpacked(copies)
        affine = np.concatenate([matrices, -matrices @ centres[..., None]], axis=-1).astype(np.float32)
        return (affine.reshape(-1, affine.shape[-1]) @ self._homogeneous).reshape(*affine.shape[:-1], -1)

    def _shares(self, copies: Array, present: Array) -> tuple[Array, Array]:
        """α (scene, slot, cell), and the gradient of T there (scene, slot, dimension, cell)."""
        places, half = self._places(copies[present]), (_TABLE - 1) / 2
        places += 1
        places *= half
        np.clip(places, 0, _TABLE - 1, out=places)
        nearest = np.rint(places)
        places -= nearest
        entries = functools.reduce(lambda ours, theirs: ours * _TABLE + theirs, nearest.swapaxes(0, 1))
        found = self._tables.take(entries.astype(np.intp), axis=1, mode="clip").swapaxes(0, 1)
        found[:, 0] += np.einsum("ijk,ijk->ik", found[:, 1:], places) / half
        padded = np.zeros((*present.shape, *found.shape[1:]), np.float32)
        padded[present] = found
        return padded[:, :, 0], padded[:, :, 1:]

    def _layers(self, copies: Array, shares: Array) -> tuple[Array, Array, Array]:
        """The fields, and their derivatives by each copy's v and α."""
        values = copies[..., :1].astype(np.float32)
        if not self.opacity:
            return (values.mT @ shares)[:, 0] + self.background, shares, np.broadcast_to(values, shares.shape)
        fields, by_share = np.zeros_like(shares[:, 0]), np.empty_like(shares)
        for slot in range(shares.shape[1]):
            by_share[:, slot] = values[:, slot] - fields
            fields += shares[:, slot] * by_share[:, slot]
        visible = np.ones_like(shares)
        for slot in range(shares.shape[1] - 1, 0, -1):
            visible[:, slot - 1] = visible[:, slot] * (1 - shares[:, slot])
        return fields + self.background, shares * visible, by_share * visible


def _knots(count: int) -> Array:
    """For `count` splines within [−1, 1]. Three more at each end complete the basis, and have no coefficient."""
    return np.arange(-3, count + 7) * (2 / (count + 3)) - 1
