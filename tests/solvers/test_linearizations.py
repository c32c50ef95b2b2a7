"""What the solvers differentiate beyond the cases that the problems reach."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.solvers.burgers import linearize_burgers
from pdebench_c2b.solvers.elliptic import linearize_elliptic
from pdebench_c2b.solvers.helmholtz import linearize_helmholtz
from pdebench_c2b.solvers.impedance import linearize_impedance
from pdebench_c2b.solvers.kernels import batches
from pdebench_c2b.solvers.linearization import Linearization
from pdebench_c2b.solvers.sampling import Readout
from pdebench_c2b.solvers.transport import Ordinates, linearize_transport

RANDOM = np.random.default_rng(0)
WALLS, SOURCE, POINTS = RANDOM.random((2, 4, 6)), RANDOM.normal(size=(5, 8)), RANDOM.random((3, 2))
CURRENTS = WALLS - WALLS.mean(axis=(1, 2), keepdims=True)
FIRST_WALL = Readout(lambda walls: walls[..., 0, :], (4, 6), (6,))
UNPAIRED = Ordinates([0.3, 0.9, 0.5], [0.8, 0.2, 0.6], [1, 2, 3])
CASES = {
    "an oblong grid": ((5, 8), lambda x: linearize_elliptic(x, SOURCE)),
    "single faces": ((6, 6), lambda x: linearize_impedance(x, CURRENTS, FIRST_WALL)),
    "receivers inside": ((6, 6), lambda x: linearize_helmholtz(x, 4, [0.3, 2], POINTS)),
    "the sphere": (
        (6, 6),
        lambda x: linearize_transport(x, WALLS, Ordinates.sphere(12, 3), readout=FIRST_WALL),
    ),
    "no mirror images": ((6, 6), lambda x: linearize_transport(x, WALLS, UNPAIRED, watch=1, points=POINTS)),
    "a mirror image": (
        (6, 6),
        lambda x: linearize_transport(x, WALLS, Ordinates.circle(8), watch=1, points=POINTS),
    ),
    "another length": ((12,), lambda x: linearize_burgers(x, 0.3, 0.1, length=2)),
}


@pytest.mark.parametrize("case", CASES)
def test_every_route_gives_the_jacobian_of_central_differences(case, distance):
    shape, linearize = CASES[case]
    field, size = np.random.default_rng(1).uniform(0.5, 2, (1, *shape)), np.prod(shape)
    units = np.eye(size).reshape(size, *shape)
    ahead, behind = (linearize(field + h * units).value.reshape(size, -1) for h in (1e-4, -1e-4))
    expected, linear = (ahead - behind).T / 2e-4, linearize(field)
    direction, cotangent = np.cos(field), np.cos(40 * linear.value)
    assert distance(linear.matrix()[0], expected) < 2e-6
    assert distance(linear.push(direction).ravel(), expected @ direction.ravel()) < 2e-6
    assert distance(linear.pull(cotangent).ravel(), cotangent.ravel() @ expected) < 2e-6


@pytest.mark.parametrize("case", CASES)
def test_threads_can_share_a_linearization(case):
    shape, linearize = CASES[case]
    linear = linearize(np.random.default_rng(1).uniform(0.5, 2, (9, *shape)))
    cotangents = np.random.default_rng(2).normal(size=(6, *linear.value.shape))
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(
            list(pool.map(linear.pull, cotangents)), list(map(linear.pull, cotangents))
        )


def test_memory_is_lent_again_only_after_its_last_view_is_gone(monkeypatch):
    monkeypatch.setattr(batches, "_spare", {})
    monkeypatch.setattr(batches, "_SPARE_BYTES", 3 * 2**20)
    view = batches.lane_empty(2**15)[:1].T
    address, other = view.ctypes.data, batches.lane_empty(2**15)
    assert other.ctypes.data != address
    del other, view
    assert len(batches._spare) == 1  # two blocks of 2 MiB are over the limit
    assert batches.lane_empty(2**15).ctypes.data == address


def test_incomplete_requests_are_refused():
    with pytest.raises(BenchError, match="either a readout"):
        linearize_transport(np.ones((6, 6)), WALLS, UNPAIRED)
    with pytest.raises(BenchError, match="needs push or jacobian"):
        Linearization(np.ones((1, 3)), np.ones((1, 2)), pull=np.negative)
