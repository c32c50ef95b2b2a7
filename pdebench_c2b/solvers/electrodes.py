"""The complete electrode model on the unit disc, by linear elements and nested dissection.

∇·(σ∇u) = 0. Under electrode l, u + zσ∂ₙu = Uₗ and the current Iₗ flows in; none flows between electrodes.
The transfer matrix R gives the voltages U = R I for any currents that sum to zero, so one factorization serves all.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.kernels.batches import (
    aligned_empty,
    in_all_lanes,
    lane_groups,
    require_room,
    unpack,
    workspace,
)
from pdebench_c2b.solvers.kernels.checks import finite_array, positive_number
from pdebench_c2b.solvers.kernels.dissection import OFFSETS, Dissection
from pdebench_c2b.solvers.kernels.jit import lanes_for
from pdebench_c2b.solvers.linearization import Linearization

ELECTRODES = 32
"""Each is as wide as the gap after it. The first is centred at 90°, and they run anticlockwise."""
MAX_CONTRAST = 1e10

_LEAST_RATIO = 1e-4  # an object that differs from the background by more than this looks the same

# The potential has a square-root singularity at an electrode's end, where linear elements conduct too well, by O(h).
# Weakening the triangle beside the end cancels that (Egger, Rüde and Wohlmuth's energy correction). The factor is a
# polynomial in how far along the wall that triangle's apex lies, and was fitted to the empty disc's exact solution.
_WEAKENING = 0.566, 0.0, -0.148


class DiscMesh:
    """Triangles between concentric rings of nodes. Ring k has 8k, so the rings are also those of a square grid.

    `cells` is that square's side, a multiple of 16 so that each electrode ends at a node. `points` are complex.
    """

    def __init__(self, cells: int) -> None:
        if cells < 16 or cells % 16:
            raise BenchError(f"A mesh of the disc needs a multiple of 16 cells across, not {cells}.")
        Dissection.require_room(shape := (cells + 1, cells + 1), float)
        half = cells // 2
        i, j = np.indices(shape).reshape(2, -1) - half
        ring = np.maximum(abs(i), abs(j))
        along = np.select([i == ring, j == ring, i == -ring], [j, 2 * ring - i, 4 * ring - j], 6 * ring + i)
        turn = along / np.maximum(8 * ring, 1) % 1
        self.cells, self.shape = cells, shape
        self.points = ring / half * np.exp(2j * np.pi * (turn + 1 / 4 - 1 / (4 * ELECTRODES)))
        self.wall = np.flatnonzero(ring == half)[np.argsort(turn[ring == half])]
        """The wall's nodes, anticlockwise from the start of the first electrode."""
        node = np.arange(len(ring)).reshape(shape)
        a, b, c, d = (each.ravel() for each in (node[:-1, :-1], node[1:, :-1], node[1:, 1:], node[:-1, 1:]))
        is_rising = (i[a] >= 0) == (j[a] >= 0)  # each square is cut along the diagonal that points outwards
        self.triangles = np.concatenate(
            np.where(is_rising, [[a, b, c], [a, c, d]], [[a, b, d], [b, c, d]]), 1
        ).T
        self.centres = self.points[self.triangles].mean(axis=1)

    @functools.cached_property
    def slopes(self) -> Array:
        """The gradient of each corner's basis function, as a complex number, times √area: (triangles, 3)."""
        corners = self.points[self.triangles]
        opposite = np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1)
        area = (opposite[:, 0].conj() * opposite[:, 1]).imag / 2
        return 0.5j * opposite * np.sqrt(self.weakening() / area)[:, None]

    def weakening(self) -> Array:
        """The factor on each triangle's conductivity: 1, except beside the end of an electrode."""
        place = np.full(len(self.points), -1)
        place[self.wall] = np.arange(len(self.wall))
        factors, run = np.ones(len(self.triangles)), self.cells // 16
        for apex, first, second in (np.roll(self.triangles, -shift, axis=1).T for shift in range(3)):
            start = self.points[first]
            lean = np.angle(self.points[apex] * start.conj()) * len(self.wall) / (2 * np.pi)
            is_wall = (place[first] >= 0) & (place[second] >= 0)
            for step, reach in (run, lean), (2 * run - 1, 1 - lean):  # a gap's first and last edge
                beside = is_wall & (place[first] % (2 * run) == step)
                factors[beside] *= np.polynomial.polynomial.polyval(reach[beside], _WEAKENING)
        return factors

    @functools.cached_property
    def assembly(self) -> sparse.csr_array:
        """From the conductivity of each triangle to the flat stencil of `Dissection`."""
        side, total = self.shape[1], len(self.points)
        first, second = np.triu_indices(3)
        low, high = np.sort([self.triangles[:, first], self.triangles[:, second]], axis=0)
        entries = (self.slopes[:, first] * self.slopes[:, second].conj()).real
        owners = np.broadcast_to(np.arange(len(entries))[:, None], entries.shape)
        places = self._stencil_places(low, high, side, total)
        return sparse.csr_array(
            (entries.ravel(), (places.ravel(), owners.ravel())), (len(OFFSETS) * total, len(entries))
        )

    @staticmethod
    def _stencil_places(low: Array, high: Array, side: int, total: int) -> Array:
        steps = np.array([i * side + j for i, j in OFFSETS])
        return ((high - low)[..., None] == steps).argmax(axis=-1) * total + low

    @functools.cached_property
    def contacts(self) -> tuple[Array, Array, Array]:
        """The nodes under each electrode, the length that each stands for, and ∫ φφ there as a flat stencil."""
        run, total = self.cells // 16, len(self.points)
        nodes, length = self.wall.reshape(ELECTRODES, -1)[:, : run + 1], 2 * np.pi / len(self.wall)
        shares, mass = np.r_[0.5, np.ones(run - 1), 0.5] * length, np.zeros(len(OFFSETS) * total)
        low, high = np.sort([nodes[:, :-1], nodes[:, 1:]], axis=0)
        mass[nodes], mass[self._stencil_places(low, high, self.shape[1], total)] = 2 / 3 * shares, length / 6
        return nodes, shares, mass

    def energies(self, potentials: Array, weights: Array) -> Array:
        """For each triangle, Σ weights[k, l] ∫ ∇uₖ·∇uₗ over the columns of `potentials` (nodes, columns)."""
        weighted, total = potentials @ (weights + weights.T), len(potentials)
        products = np.zeros((len(OFFSETS), total))
        for row, (i, j) in zip(products, OFFSETS, strict=True):
            step = i * self.shape[1] + j
            np.vecdot(potentials[: total - step], weighted[step:], out=row[: total - step])
        products[0] /= 2  # a pair of distinct nodes stands for both of its orders
        return self.assembly.T @ products.ravel()

    def gradients(self, potentials: Array) -> Array:
        """√area times the gradients of `potentials` (nodes, columns): (2, triangles, columns)."""
        return (self._gradient @ potentials).reshape(2, len(self.triangles), -1)

    @functools.cached_property
    def _gradient(self) -> sparse.csr_array:
        values = np.concatenate([self.slopes.real, self.slopes.imag]).ravel()
        return sparse.csr_array(
            (values, np.tile(self.triangles.ravel(), 2), np.arange(0, len(values) + 1, 3))
        )


def solve_electrodes(mesh: DiscMesh, sigma: ArrayLike, contact: float) -> Array:
    """The transfer matrices, (batch, 32, 32), for `sigma` (batch, triangles) and the contact impedance z.

    They are symmetric, and the voltages have zero mean.
    """
    solved = [transfer for transfer, _ in _solved(mesh, sigma, contact, everywhere=False)]
    return np.reshape(solved, (-1, ELECTRODES, ELECTRODES))


def electrode_potentials(mesh: DiscMesh, sigma: ArrayLike, contact: float) -> tuple[Array, list[Array]]:
    """The transfer matrices, and each sample's matrix (nodes, 32) from the currents to the potential.

    The system is its own adjoint, so these give every derivative: R changes by −∫ δσ ∇uₖ·∇uₗ.
    """
    solved = [(each, states @ each) for each, states in _solved(mesh, sigma, contact, everywhere=True)]
    return np.reshape([each for each, _ in solved], (-1, ELECTRODES, ELECTRODES)), [
        each for _, each in solved
    ]


def _solved(
    mesh: DiscMesh, sigma: ArrayLike, contact: float, everywhere: bool
) -> Iterator[tuple[Array, Array]]:
    """For each sample, R and the potentials when one electrode is at 1 and the others at 0."""
    sigma, contact = finite_array("sigma", sigma, positive=True), positive_number("contact", contact)
    if sigma.shape[1:] != (len(mesh.triangles),):
        raise BenchError(f"sigma must have shape (batch, {len(mesh.triangles)}), not {sigma.shape}.")
    if (sigma.max(axis=1) / MAX_CONTRAST > sigma.min(axis=1)).any():
        raise BenchError(f"sigma varies by more than a factor of {MAX_CONTRAST:g}; lower the contrast.")
    (nodes, shares, mass), total = mesh.contacts, len(mesh.points)
    require_room(0, everywhere * len(sigma) * total * ELECTRODES)
    level = np.full((ELECTRODES, ELECTRODES), 1 / ELECTRODES)
    with (
        lanes_for(len(sigma)),
        workspace(_system, mesh, everywhere, vectors=total * (60 + 96 * everywhere), results=0) as system,
    ):
        system.loads[...] = np.kron(np.eye(ELECTRODES), shares[:, None] / contact)[..., None]
        stencil = system.stencil.reshape(len(mass), -1)
        for group in lane_groups(len(sigma)):
            np.add(mesh.assembly @ sigma[in_all_lanes(group)].T, mass[:, None] / contact, out=stencil)
            solved = system.solve()
            unpack(solved, np.arange(len(group)), apart := aligned_empty(len(group), *solved.shape[:-1]))
            for states in apart:
                under = states[nodes.ravel()] if everywhere else states
                drops = np.eye(ELECTRODES)[:, None] - under.reshape(*nodes.shape, ELECTRODES)
                admittance = shares @ drops / contact
                # Equal voltages drive no current, so that direction is filled in for the inversion.
                scale = admittance[0, 0]
                yield np.linalg.inv(admittance + scale * level) - level / scale, states


def _system(mesh: DiscMesh, everywhere: bool) -> Dissection:
    under = mesh.contacts[0].ravel()
    return Dissection(
        mesh.shape, under, np.arange(len(mesh.points)) if everywhere else under, ELECTRODES, float
    )


class PixelDisc:
    """The model for images over [−1, 1]² of the contrast c = (σ − 1) / max(σ, 1), which saturates at ±1.

    A cell that is partly filled by an insulator then has the mean σ, and one with a conductor the mean 1/σ. Those
    are the right means for the current that runs along the first and into the second, so edges need no fine mesh.
    """

    def __init__(self, pixels: int, contact: float) -> None:
        self.mesh, self.contact = DiscMesh(16 * -(-pixels // 32)), contact
        self.reader = _pixel_reader(self.mesh.centres, pixels)

    def conductivity(self, contrast: ArrayLike) -> tuple[Array, Array]:
        """σ on the triangles, (batch, triangles), and its derivative in the contrast there."""
        contrast = finite_array("The contrast", contrast)
        local = (self.reader @ contrast.reshape(-1, self.reader.shape[1]).T).T
        ratio = np.maximum(1 - abs(local), _LEAST_RATIO)
        sigma = np.where(local < 0, ratio, 1 / ratio)
        return sigma, sigma / ratio * (ratio > _LEAST_RATIO)

    def transfer(self, contrast: ArrayLike) -> Array:
        """The transfer matrices, (batch, 32, 32)."""
        return solve_electrodes(self.mesh, self.conductivity(contrast)[0], self.contact)

    def linearize(
        self, contrast: Array, currents: Array, meters: Array, kept: Array, value: Callable[[Array], Array]
    ) -> Linearization:
        """`value(R)` with its derivatives, where it is `kept` × (`currents` R `meters`) plus a constant."""
        sigma, slopes = self.conductivity(contrast)
        transfer, potentials = electrode_potentials(self.mesh, sigma, self.contact)
        gradients = functools.lru_cache(maxsize=1)(lambda sample: self.mesh.gradients(potentials[sample]))

        def pull(sample: int, cotangent: Array) -> Array:
            weights = currents.T @ (kept * cotangent) @ meters.T
            return self.reader.T @ (-slopes[sample] * self.mesh.energies(potentials[sample], weights))

        def push(sample: int, direction: Array) -> Array:
            change, each = slopes[sample] * (self.reader @ direction.ravel()), gradients(sample)
            return -(kept * (currents @ (each.mT @ (change[:, None] * each)).sum(axis=0) @ meters))

        def jacobian(sample: int) -> Array:
            driven, read = gradients(sample) * -slopes[sample][:, None], gradients(sample) @ meters
            used = np.flatnonzero(currents.any(axis=0))
            rows = [(self.reader.T @ np.einsum("dt,dtm->tm", driven[..., each], read)).T for each in used]
            return (kept[..., None] * np.tensordot(currents[:, used], np.array(rows), 1)).reshape(
                kept.size, -1
            )

        def by_column(apply: Callable[[int, Array], Array]) -> Callable[[Array], Array]:
            return lambda batch: np.array([[apply(at, one) for one in each] for at, each in enumerate(batch)])

        return Linearization(
            contrast, value(transfer), by_column(pull), by_column(push), jacobian, kept.size / 8
        )


@functools.lru_cache(maxsize=4)
def pixel_disc(pixels: int, contact: float) -> PixelDisc:
    """A shared `PixelDisc`, whose mesh has a cell for about 2 × 2 pixels: a finer one would gain little."""
    return PixelDisc(pixels, contact)


def _pixel_reader(points: Array, pixels: int) -> sparse.csr_array:
    """From a flat image over [−1, 1]² to its values at `points`, bilinearly, from the pixels in the disc alone."""
    middles = (np.arange(pixels) + 0.5) * 2 / pixels - 1
    place = (np.stack([points.real, points.imag]) + 1) * pixels / 2 - 0.5
    near = np.floor(place).astype(int)[..., None] + np.array([[0, 0, 1, 1], [0, 1, 0, 1]])[:, None]
    i, j = near.clip(0, pixels - 1)
    # The small term lets a point that lies on a line of outer pixels read those next to them.
    weights = (1 + 1e-9 - abs(near - place[..., None])).prod(axis=0) * (np.hypot(middles[i], middles[j]) < 1)
    weights /= weights.sum(axis=1, keepdims=True)
    parts = weights.ravel(), (i * pixels + j).ravel(), np.arange(0, weights.size + 1, 4)
    return sparse.csr_array(parts, (len(weights), pixels**2))
