import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pdebench_c2b.solvers.kernels.dissection import OFFSETS, Dissection


def dense(stencil):
    _, nx, ny = stencil.shape
    matrix = np.zeros((nx, ny, nx, ny), stencil.dtype)
    for (di, dj), coefficients in zip(OFFSETS, stencil, strict=True):
        for i, j in np.ndindex(nx, ny):
            if i + di < nx and 0 <= j + dj < ny:
                matrix[i, j, i + di, j + dj] = matrix[i + di, j + dj, i, j] = coefficients[i, j]
    return matrix.reshape(nx * ny, nx * ny)


@pytest.mark.parametrize("dtype", [float, complex])
@given(nx=st.integers(1, 18), ny=st.integers(1, 18), sources=st.integers(1, 9), share=st.floats(0, 1))
@example(nx=17, ny=14, sources=5, share=0.01)
@example(nx=13, ny=18, sources=4, share=1)
def test_matches_a_dense_solve(dtype, nx, ny, sources, share):
    rng = np.random.default_rng(0)
    loaded, wanted = (rng.permutation(nx * ny)[: max(1, round(share * nx * ny))] for _ in range(2))
    system = Dissection((nx, ny), loaded, wanted, sources, dtype)
    for _ in range(2):  # the second solve finds whatever the first left behind
        for array in (system.stencil, system.loads):
            array.view(float)[...] = rng.uniform(-1, 1, array.view(float).shape)
        system.stencil[0] += 7
        solution = system.solve()
        for lane in (0, -1):
            loads = np.zeros((nx * ny, sources), dtype)
            loads[loaded] = system.loads[..., lane]
            expected = np.linalg.solve(dense(system.stencil[..., lane]), loads)[wanted]
            np.testing.assert_allclose(solution[..., lane], expected, rtol=1e-9, atol=1e-14)
