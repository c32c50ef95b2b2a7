"""p_tt = v²(Δp + s) in the plane, by fourth-order differences and leapfrog steps.

The given speeds are extended by their edge values through an absorbing border. With α = (v dt/h)²/12, a step is

    p⁺ = (ρ₁ + ρ₂) p − ρ₁ρ₂ p⁻ + gain · R,    R = 12h²(Δp + s),

where ρ₁ = ρ₂ = 1 and gain = α inside. A sponge lowers one ρ. A matched layer stretches each axis by
S = 1 + σ/(1 − Z), where Z delays by a step. Its equation is multiplied by S₁S₂, which makes ρ = 1/(1 + σ) and
gain = αρ₁ρ₂. In R, the second derivative along the first axis becomes S₂ ∂₁(∂₁p / S₁), and likewise the other.
That keeps the system symmetric, so the adjoint is the same march, fed at the receivers with time reversed.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import require_memory, whole_number
from pdebench_c2b.solvers.kernels.batches import aligned_empty, aligned_zeros
from pdebench_c2b.solvers.kernels.checks import field_batch, finite_array, positive_number
from pdebench_c2b.solvers.kernels.jit import inlined, kernel
from pdebench_c2b.solvers.kernels.simd import LANES, behind, runs, zero
from pdebench_c2b.solvers.linearization import Linearization
from pdebench_c2b.solvers.sampling import lagrange_2d

COURANT = math.sqrt(3 / 8)
"""The largest v dt/h at which the steps are stable."""

_SOLVE, _KEEP, _SCATTER, _GATHER = range(4)  # what a march does with the tape of R
# The border's coefficients.
_SUM, _PRODUCT, _SIGMA_X, _DECAY_X, _RATE_X, _SIGMA_Z, _DECAY_Z, _RATE_Z = range(8)
_SIDE_STRENGTH, _END_STRENGTH = 4.0, 6.5  # of the matched layer, for the least distance from a thick sponge
_KEPT_BYTES = 2**28
"""The most tape that is kept for derivatives. A larger batch is solved again for them, a source at a time."""


@dataclass(frozen=True, eq=False)
class Survey:
    """An experiment on nodes that lie `spacing` apart, from the origin on. Positions are (count, 2), as (x, depth).

    Each source in turn adds `wavelet[n]` times a delta function to s in step n. The receivers read p⁺ after the steps
    in `recorded`. The border is OpenFWI's `sponge` of so many nodes, or if that is 0, a matched layer.
    """

    spacing: float
    dt: float
    wavelet: Array
    recorded: range
    sources: Array
    receivers: Array
    sponge: int = 0
    layer: tuple[int, int, int] = 6, 8, 5
    """The nodes of the matched layer at the sides, at the top and at the bottom."""
    fastest: float = 4500.0
    """The speed that the matched layer is made for. It absorbs slower waves too."""
    is_single: bool = False
    """Whether to step in single precision, which is faster and leaves a rounding error near 1e-5."""


def solve_acoustic(speed: ArrayLike, survey: Survey) -> Array:
    """The records (batch, sources, times, receivers) for `speed` (batch, nx, nz). Either may lack the batch."""
    speed, leading = _checked(speed, survey)
    records = _empty_records(len(speed), survey)
    for each, out in zip(speed, records, strict=True):
        _Medium(each, survey).shoot(out)
    return records.reshape(*leading, *records.shape[1:])


def linearize_acoustic(speed: ArrayLike, survey: Survey) -> Linearization:
    """`solve_acoustic` for a batch, with its derivatives in `speed`. They hold a sponge's strength fixed."""
    speed = _checked(speed, survey)[0].copy()
    records, media = _empty_records(len(speed), survey), [_Medium(each, survey) for each in speed]
    for medium, out in zip(media, records, strict=True):
        medium.shoot(out, keep=len(media) * len(out) * 4 * math.prod(medium.tape_shape) <= _KEPT_BYTES)

    def push(directions: Array) -> Array:
        return np.stack([medium.push(each) for medium, each in zip(media, directions, strict=True)])

    def pull(cotangents: Array) -> Array:
        return np.stack([medium.pull(each) for medium, each in zip(media, cotangents, strict=True)])

    def jacobian(sample: int) -> Array:  # there are far fewer nodes than recorded values
        units = np.eye(speed[0].size).reshape(-1, *speed.shape[1:])
        return media[sample].push(units).reshape(len(units), -1).T

    return Linearization(speed, records, pull, push, jacobian)


def _checked(speed: ArrayLike, survey: Survey) -> tuple[Array, tuple[int, ...]]:
    speed, leading = field_batch("speed", speed, 2, positive=True)
    limit = COURANT * positive_number("spacing", survey.spacing) / positive_number("dt", survey.dt)
    if speed.max(initial=0) > limit:
        raise BenchError(
            f"speed reaches {speed.max():.5g}, and these time steps are stable up to {limit:.5g}."
        )
    for nodes in [survey.sponge] if survey.sponge else survey.layer:
        whole_number("The border's thickness", nodes, 2, 4096)
    corner = survey.spacing * (np.array(speed.shape[1:]) - 1)
    for name in "sources", "receivers":
        points = finite_array(name, getattr(survey, name))
        if points.shape[1:] != (2,) or not points.size or (abs(points / corner - 0.5) > 0.5 + 1e-9).any():
            raise BenchError(f"{name} must have shape (count, 2), and lie between (0, 0) and {corner}.")
    if finite_array("wavelet", survey.wavelet).ndim != 1:
        raise BenchError("wavelet must hold one number for each step in which the source acts.")
    steps = survey.recorded
    if not isinstance(steps, range) or not steps or steps.start < 0 or steps.step < 0:
        raise BenchError(
            f"recorded must be a rising range of steps, such as range(0, 1000, 8), not {steps!r}."
        )
    return speed, leading


def _empty_records(count: int, survey: Survey) -> Array:
    shape = count, len(survey.sources), len(survey.recorded), len(survey.receivers)
    require_memory(8 * math.prod(shape), "This solve", "lower the batch size")
    return np.empty(shape)


class _Line(NamedTuple):
    """One axis with its border, and with walls at its ends that no step changes."""

    start: int
    """The place of the first given node."""
    origin: Array
    """The given node whose speed each place takes."""
    is_live: Array
    damping: Array
    """σ at each place and half a spacing after it: (2, places). For a sponge, 1 − ρ over the least v dt/h."""
    is_border: Array
    plain: tuple[int, int]
    """The range of places where ρ = 1 and the flux vanishes."""
    twin: Array
    """The place whose value each takes after a step: its own, except where a sponge wraps around."""


def _line(nodes: int, before: int, after: int, multiple: int, strength: float, survey: Survey) -> _Line:
    wall = 2 if survey.sponge else 1
    needed = nodes + before + after + 2 * wall
    size = -(-needed // multiple) * multiple
    places = np.arange(size)
    end = needed - wall if survey.sponge else size - wall
    start = wall + before + (end + wall - needed) // 2

    at = places + np.array([[0], [0.5]])
    sides = (np.maximum(wall + before - at, 0), before), (np.maximum(at + 1 - end + after, 0), after)
    depth = sides[0][0] + sides[1][0]
    if survey.sponge:
        damping = 1.5 * math.log(1e7) * np.maximum(depth - 1, 0) ** 2 / (survey.sponge - 1) ** 3
    else:
        courant = survey.fastest * survey.dt / survey.spacing
        damping = strength * courant * sum(each**2 / width**3 for each, width in sides)
    plain = -(-(wall + before + 1) // multiple) * multiple, (end - after - 1) // multiple * multiple
    if plain[0] > plain[1]:  # the two borders share a vector, so the flux must run through all of them
        plain = size, size
    twin = wall + (places - wall) % (end - wall) if survey.sponge else places
    origin, is_live = np.clip(places - start, 0, nodes - 1), (places >= wall) & (places < end)
    return _Line(start, origin, is_live, damping, depth[0] > 0, plain, twin)


class _Ports(NamedTuple):
    """Points where a march is fed or read. Each of their `places` has a weight, and belongs to one of the points."""

    owners: Array
    places: Array
    weights: Array
    row_at_step: Array
    """For each step, the row of the signal (rows, points), or −1 if it has none."""


class _Domain:
    """The nodes with their border, as flat rows of equal depth. Two rows of zeros lie above and below."""

    def __init__(self, shape: tuple[int, int], survey: Survey) -> None:
        side, top, bottom = [survey.sponge] * 3 if survey.sponge else survey.layer
        x = self.x = _line(shape[0], side, side, LANES, _SIDE_STRENGTH, survey)
        z = self.z = _line(shape[1], top, bottom, 1, _END_STRENGTH, survey)
        self.shape = len(z.origin), len(x.origin)
        require_memory(96 * math.prod(self.shape), "This solve", "lower the resolution or the border")
        places = np.arange(math.prod(self.shape)).reshape(self.shape)
        twins = places[np.ix_(z.twin, x.twin)]
        self.ghosts = np.stack([places[twins != places], twins[twins != places]])
        self.origin = (x.origin * shape[1] + z.origin[:, None]).ravel()
        given = places[z.start : z.start + shape[1], x.start : x.start + shape[0]].T.ravel()
        across, down = (survey.spacing * np.arange(size) for size in shape)

        def ports(points: Array, steps: range) -> _Ports:
            index, weights = lagrange_2d(across, down, np.asarray(points, float), width=4)
            used, rows = np.nonzero(abs(weights) > 1e-12), np.full(survey.recorded[-1] + 1, -1)
            rows[steps.start : steps.stop : steps.step] = range(len(steps))
            return _Ports(used[0].copy(), given[index[used]], weights[used], rows)

        acting = range(min(len(survey.wavelet), survey.recorded[-1] + 1))
        self.sources = [ports(np.array([each]), acting) for each in survey.sources]
        self.receivers = ports(survey.receivers, survey.recorded)
        self.reversed = self.receivers._replace(row_at_step=self.receivers.row_at_step[::-1].copy())
        self.none = ports(survey.sources[:1], range(0))


_domain = functools.lru_cache(maxsize=8)(_Domain)


class _Medium:
    """One sample's speeds in their domain, and the tapes of its sources if they are kept."""

    def __init__(self, speed: Array, survey: Survey) -> None:
        self.speed, self.survey, self.domain = speed, survey, _domain(speed.shape, survey)
        self.tape_shape = survey.recorded[-1] + 1, math.prod(self.domain.shape)
        self.dtype = np.float32 if survey.is_single else np.float64
        self.tapes: dict[int, Array] = {}

    def shoot(self, records: Array, keep: bool = False) -> None:
        for source, out in enumerate(records):
            if keep:
                self.tapes[source] = self._taped(source, out)
            else:
                self._fired(source, out, _SOLVE, _NO_TAPE)

    def push(self, directions: Array) -> Array:
        domain, changes = self.domain, _empty_records(len(directions), self.survey)
        for source in range(changes.shape[1]):
            tape = self._tape(source)
            for direction, out in zip(directions, changes[:, source], strict=True):
                contrast = (2 * direction / self.speed).astype(self.dtype).take(domain.origin)
                self._run(domain.none, _NO_SIGNAL, domain.receivers, out, _SCATTER, tape, contrast)
        return changes

    def pull(self, cotangents: Array) -> Array:
        domain, sums = self.domain, aligned_zeros(len(cotangents), self.tape_shape[1], dtype=self.dtype)
        for source in range(cotangents.shape[1]):
            tape = self._tape(source)
            for signal, out in zip(cotangents[:, source], sums, strict=True):
                self._run(domain.reversed, signal.copy(), domain.none, _NO_SIGNAL, _GATHER, tape, out)
        sums *= np.outer(domain.z.is_live, domain.x.is_live).ravel()
        folded = [np.bincount(domain.origin, each).reshape(self.speed.shape) for each in sums]
        return 2 * np.array(folded) / self.speed

    def _tape(self, source: int) -> Array:
        if source in self.tapes:
            return self.tapes[source]
        return self._taped(source, _empty_records(1, self.survey)[0, 0])

    def _taped(self, source: int, out: Array) -> Array:
        require_memory(
            4 * math.prod(self.tape_shape), "This derivative", "lower the resolution or the border"
        )
        self._fired(source, out, _KEEP, tape := aligned_empty(*self.tape_shape, dtype=np.float32))
        return tape

    def _fired(self, source: int, out: Array, mode: int, tape: Array) -> None:
        signal = 12 * np.reshape(self.survey.wavelet, (-1, 1)).astype(float)
        self._run(
            self.domain.sources[source],
            signal,
            self.domain.receivers,
            out,
            mode,
            tape,
            np.empty(0, self.dtype),
        )

    @functools.cached_property
    def _coefficients(self) -> tuple[Array, Array]:
        """The gain at each place, and the border's other coefficients: (8, rows, columns)."""
        x, z, courant = self.domain.x, self.domain.z, self.speed * self.survey.dt / self.survey.spacing
        across, down = x.damping[0], z.damping[0, :, None]
        gain, border = (
            aligned_zeros(*each, dtype=self.dtype) for each in ([self.tape_shape[1]], [8, *self.domain.shape])
        )
        share = np.outer(z.is_live, x.is_live) / 12
        if self.survey.sponge:  # in a corner, only that of the side acts
            first, second = 1, 1 - courant.min() * np.where(x.is_border, across, down)
        else:
            first, second = 1 / (1 + across), 1 / (1 + down)
            share = share * first * second
            for start, (whole, half) in (_SIGMA_X, x.damping), (_SIGMA_Z, z.damping[..., None]):
                border[start], border[start + 1], border[start + 2] = (
                    whole,
                    1 / (1 + half),
                    -12 * half / (1 + half),
                )
        border[_SUM], border[_PRODUCT] = first + second, first * second
        gain[:] = courant.take(self.domain.origin) ** 2 * share.ravel()
        return gain, border

    def _run(
        self, fed: _Ports, signal: Array, read: _Ports, out: Array, mode: int, tape: Array, field: Array
    ) -> None:
        domain, (rows, columns) = self.domain, self.domain.shape
        state = aligned_zeros(5, (rows + 4) * columns, dtype=self.dtype)
        plain = *domain.z.plain, *domain.x.plain
        _march(state, *self._coefficients, plain, domain.ghosts, fed, signal, read, out, mode, tape, field)


_Bounds = tuple[int, int, int, int]
"""A range of rows, and one of columns."""
_NO_TAPE, _NO_SIGNAL = np.zeros((1, 1), np.float32), np.zeros((1, 1))


@kernel
def _march(
    state: Array,
    gain: Array,
    border: Array,
    plain: _Bounds,
    ghosts: Array,
    fed: _Ports,
    signal: Array,
    read: _Ports,
    out: Array,
    mode: int,
    tape: Array,
    field: Array,
) -> None:
    """All steps from rest. `state` holds p, p⁻ and the layer's memory.

    `field` scales a tape that is scattered, or gathers the tape's products with p.
    """
    steps, (_, height, width) = len(fed.row_at_step), border.shape
    now, other, margin, is_matched = state[0], state[1], 2 * width, not ghosts.size
    top, bottom, first, last = plain
    for step in range(steps):
        row, out_row = fed.row_at_step[step], read.row_at_step[step]
        if row >= 0:  # through p⁻, so that the step itself gives the whole p⁺
            for k, place in enumerate(fed.places):
                other[margin + place] -= gain[place] * fed.weights[k] * signal[row, fed.owners[k]]
        frame = tape[0 if mode == _SOLVE else steps - 1 - step if mode == _GATHER else step]
        arrays = now, other, state[2], state[3], state[4], gain, border, frame, field
        _block(arrays, (top, bottom, first, last), plain, False, False, is_matched, mode)
        for start, stop in (0, top), (bottom, height):
            _block(arrays, (start, stop, first, last), plain, False, True, is_matched, mode)
        for start, stop in (0, first), (last, width):
            _block(arrays, (0, height, start, stop), plain, True, False, is_matched, mode)
        now, other = other, now
        if mode == _KEEP and row >= 0:
            for k, place in enumerate(fed.places):
                frame[place] += fed.weights[k] * signal[row, fed.owners[k]]
        for k in range(ghosts.shape[1]):
            now[margin + ghosts[0, k]] = now[margin + ghosts[1, k]]
        if out_row >= 0:
            out[out_row] = 0
            for k, place in enumerate(read.places):
                out[out_row, read.owners[k]] += read.weights[k] * now[margin + place]


@inlined
def _block(
    arrays: tuple[Array, ...],
    bounds: _Bounds,
    plain: _Bounds,
    in_x: bool,
    is_end: bool,
    is_matched: bool,
    mode: int,
) -> None:
    """Overwrite p⁻ by p⁺ within `bounds`, a vector of neighbours at a time.

    They lie `in_x`, the border at a side, or else between the sides: at the top or bottom `is_end`, or inside.
    """
    now, other, flux_x, flux_z, running, gain, border, frame, field = arrays
    p, q, along_x, along_z = runs(now), runs(other), runs(flux_x), runs(flux_z)
    c, gains, taped, fields = runs(border), runs(gain), runs(frame), runs(field)
    sums, width = runs(running), border.shape[2]
    for i in range(bounds[0], bounds[1]):
        in_z = is_end or (in_x and not plain[0] <= i < plain[1])
        # Between the top and the bottom, all rows read the coefficients of one, which stay in the cache.
        like, flux = i if in_z else plain[0], zero(p)
        for j in range(bounds[2], bounds[3], LANES):
            place, at = i * width + j, (i + 2) * width + j
            centre, east, below = p[at], p[at + 1], p[at + width]
            near_x, far_x = east + p[at - 1], p[at + 2] + p[at - 2]
            near_z, far_z = below + p[at - width], p[at + 2 * width] + p[at - 2 * width]
            is_plain = not (in_x or in_z)
            coasting = (
                2 * centre - q[at] if is_plain else c[_SUM, like, j] * centre - c[_PRODUCT, like, j] * q[at]
            )
            if is_matched and not is_plain:
                across, down = 16 * near_x - (far_x + 30 * centre), 16 * near_z - (far_z + 30 * centre)
                memory = sums[at]
                if in_x:
                    previous = flux
                    flux = c[_DECAY_X, like, j] * along_x[at] + c[_RATE_X, like, j] * (east - centre)
                    along_x[at] = flux
                    across += flux - behind(previous, flux)
                if in_z:
                    downward = c[_DECAY_Z, like, j] * along_z[at] + c[_RATE_Z, like, j] * (below - centre)
                    along_z[at] = downward
                    down += downward - along_z[at - width]
                    memory += c[_SIGMA_Z, like, j] * across
                if in_x:
                    memory += c[_SIGMA_X, like, j] * down
                sums[at], force = memory, across + down + memory
            else:
                force = 16 * (near_x + near_z) - (far_x + far_z + 60 * centre)
            if mode == _SCATTER:
                force += fields[place] * taped[place]
            following = coasting + gains[place] * force
            q[at] = following
            if mode == _KEEP:
                taped[place] = force
            elif mode == _GATHER:
                fields[place] += following * taped[place]
