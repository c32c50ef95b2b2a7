"""What all solvers promise about their arguments and their batches."""

from functools import partial

import numpy as np
import pytest

from pdebench_c2b.core import limits
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.solvers.burgers import solve_burgers
from pdebench_c2b.solvers.elliptic import solve_elliptic
from pdebench_c2b.solvers.heat import solve_heat
from pdebench_c2b.solvers.helmholtz import solve_helmholtz
from pdebench_c2b.solvers.impedance import solve_impedance
from pdebench_c2b.solvers.sampling import cells_at
from pdebench_c2b.solvers.transport import Ordinates, solve_transport

PLANE, LINE, CIRCLE = np.ones((6, 6)), np.ones(6), Ordinates.circle(4)


def walls(field):
    return np.outer([1, -1, 0, 0], np.ones(np.shape(field)[-1]))


SOLVERS = {
    "elliptic": (2, solve_elliptic),
    "transport": (2, lambda sigma: solve_transport(sigma, walls(sigma), CIRCLE).outflow),
    "impedance": (2, lambda sigma: solve_impedance(sigma, walls(sigma))),
    "helmholtz": (2, lambda q: solve_helmholtz(q, 3, [0, 1, 2])),
    "heat": (1, partial(solve_heat, time=0.1)),
    "burgers": (1, partial(solve_burgers, time=0.1, viscosity=0.1)),
}
every_solver = pytest.mark.parametrize(("dimensions", "solve"), SOLVERS.values(), ids=SOLVERS)


@every_solver
def test_batches_and_layouts_change_no_bit(dimensions, solve):
    fields = 1 + np.random.default_rng(0).random((11, *[7] * dimensions))
    fields.flags.writeable = False
    together = solve(fields)
    np.testing.assert_array_equal(together, [solve(field) for field in fields])
    np.testing.assert_array_equal(together[::-1], solve(np.asfortranarray(fields)[::-1]))
    assert solve(fields[:0]).shape == together[:0].shape


@every_solver
def test_bad_fields_are_refused(dimensions, solve):
    good = np.ones([6] * dimensions)
    for message, fields in {
        "holds NaN or infinite": (good * np.nan, good * np.inf),
        "real numbers": (good * 1j, good.astype(str)),
        r"must have shape \(batch": (good[:1], good[None, None]),
    }.items():
        for bad in fields:
            with pytest.raises(BenchError, match=message):
                solve(bad)


@every_solver
def test_too_little_memory_is_refused(monkeypatch, dimensions, solve):
    monkeypatch.setattr(limits, "free_memory", lambda: 10**7)
    with pytest.raises(BenchError, match="memory"):
        solve(np.broadcast_to(1.0, (1024, 1024) if dimensions == 2 else (10**5, 100)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(solve_elliptic, 0 * PLANE), "kappa must be positive"),
        (partial(solve_elliptic, PLANE, np.ones(5)), "does not broadcast"),
        (partial(solve_elliptic, PLANE, np.nan), "source holds NaN"),
        (partial(solve_elliptic, PLANE, tolerance=0), "tolerance"),
        (partial(solve_elliptic, PLANE, tolerance=2), "tolerance"),
        (partial(solve_elliptic, PLANE, max_iterations=0.5), "max_iterations"),
        (partial(solve_transport, -PLANE, walls(LINE), CIRCLE), "sigma must be positive"),
        (partial(solve_transport, PLANE[1:], walls(LINE), CIRCLE), "as many cells"),
        (partial(solve_transport, PLANE, LINE, CIRCLE), "inflow must have shape"),
        (partial(solve_transport, PLANE, walls(LINE), 28), "Ordinates.circle"),
        (partial(solve_transport, PLANE, walls(LINE), CIRCLE, watch=1, points=[[0, 0]]), "watch must"),
        (partial(solve_transport, PLANE, walls(LINE), CIRCLE, watch=0), "both watch and points"),
        (partial(Ordinates.circle, 10), "multiple of 4"),
        (partial(Ordinates, [0.5], [-0.5], [1]), "y must be positive"),
        (partial(Ordinates, [0.5], [0.5], [1, 1]), "one length"),
        (partial(solve_impedance, 0 * PLANE, walls(LINE)), "sigma must be positive"),
        (partial(solve_impedance, PLANE, 1 + walls(LINE)), "sum to zero"),
        (partial(solve_impedance, PLANE + 1e15 * np.eye(6), walls(LINE)), "contrast"),
        (partial(solve_helmholtz, PLANE, 20, [0]), "raise the resolution"),
        (partial(solve_helmholtz, PLANE, -1, [0]), "wavenumber"),
        (partial(solve_helmholtz, PLANE, 1, []), "angles"),
        (partial(solve_helmholtz, PLANE, 1, [0], [[0.5, 1.5]]), "unit square"),
        (partial(solve_heat, LINE, -1), "time"),
        (partial(solve_heat, LINE, 1, 0), "diffusivity must be positive"),
        (partial(solve_heat, LINE, 1, steps=0), "steps"),
        (partial(solve_burgers, LINE, 1, 0), "viscosity"),
        (partial(solve_burgers, LINE, np.nan, 1), "time"),
        (partial(cells_at, PLANE, [0.5, 0.5]), "points must have shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(BenchError, match=message):
        call()
