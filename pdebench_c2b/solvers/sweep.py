"""One transport sweep: s·∇I + σI = σφ for every direction, by diamond differences."""

from pdebench_c2b.grid import Array
from pdebench_c2b.solvers.batches import lane_zeros
from pdebench_c2b.solvers.jit import kernel
from pdebench_c2b.solvers.ordinates import Ordinates
from pdebench_c2b.solvers.simd import lanes, zero

LEFT, RIGHT, BOTTOM, TOP = range(4)


class Sweeper:
    """Sweeps on n × n cells. Set `ordinates` and `sigma` first; calls update `outflow` and `faces`."""

    ordinates: Ordinates

    def __init__(self, n: int, directions: int, watched: bool) -> None:
        self.sigma, self.outflow = lane_zeros(n, n), lane_zeros(4, n)
        self.faces = lane_zeros(4 if watched else 0, n + 1, n)
        self._front = lane_zeros(n + 1, directions)

    def __call__(self, phi: Array, inflow: Array, mean: Array, watch: int | None = None) -> None:
        """Write ⟨I⟩ to `mean`, for scattering from the mean intensity `phi` and the given `inflow`."""
        x, y, weights = self.ordinates.x, self.ordinates.y, self.ordinates.weights
        self.outflow.fill(0)
        watched = -1 if watch is None else watch
        _sweep(self.sigma, phi, inflow, x, y, weights, watched, self._front, mean, self.outflow, self.faces)


@kernel
def _sweep(
    scattering: Array,
    source: Array,
    incoming: Array,
    x: Array,
    y: Array,
    weights: Array,
    watch: int,
    scratch: Array,
    result: Array,
    outgoing: Array,
    watched: Array,
) -> None:
    sigma, phi, inflow, front = lanes(scattering), lanes(source), lanes(incoming), lanes(scratch)
    mean, outflow, faces = lanes(result), lanes(outgoing), lanes(watched)
    n, count = len(scattering), len(weights)
    # front[j, d] enters cell j of the present column through its x face, and front[n, d] through its y face.
    for quadrant in range(4):
        leftward, downward = int(0 < quadrant < 3), quadrant >> 1
        for j in range(n):
            for d in range(count):
                front[j, d] = inflow[LEFT + leftward, j]
            if watch >= 0:
                faces[quadrant, n * leftward, j] = front[j, watch]
        for column in range(n):
            i = n - 1 - column if leftward else column
            for d in range(count):
                front[n, d] = inflow[BOTTOM + downward, i]
            for row in range(n):
                j = n - 1 - row if downward else row
                half_depth = sigma[i, j] * (0.5 / n)
                emitted, total = half_depth * phi[i, j], zero(mean)
                for d in range(count):
                    across, along, mu, eta = front[j, d], front[n, d], x[d], y[d]
                    twice = (emitted + mu * across + eta * along) * (2.0 / (half_depth + (mu + eta)))
                    front[j, d], front[n, d] = twice - across, twice - along
                    total += weights[d] * twice
                mean[i, j] = 0.5 * total + (mean[i, j] if quadrant else zero(mean))
            for d in range(count):
                outflow[TOP - downward, i] += weights[d] * y[d] * front[n, d]
            if watch >= 0:
                for j in range(n):
                    faces[quadrant, i + 1 - leftward, j] = front[j, watch]
        for j in range(n):
            for d in range(count):
                outflow[RIGHT - leftward, j] += weights[d] * x[d] * front[j, d]
