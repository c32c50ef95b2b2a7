import numpy as np
import pytest


@pytest.fixture(scope="session")
def distance():
    """The relative L2 distance of values from a reference."""
    return lambda values, reference: np.linalg.norm(values - reference) / np.linalg.norm(reference)


@pytest.fixture(scope="session")
def centres():
    """The x and y of the cell centres, ready to broadcast."""

    def coordinates(nx, ny=None):
        ny = ny or nx
        return (np.arange(nx)[:, None] + 0.5) / nx, (np.arange(ny) + 0.5) / ny

    return coordinates


@pytest.fixture(scope="session")
def flux_matrix():
    """−∇·κ∇ assembled face by face, with walls that are grounded or insulated."""

    def assemble(kappa, grounded):
        nx, ny = kappa.shape
        matrix = np.zeros((nx, ny, nx, ny))
        for i, j in np.ndindex(nx, ny):
            for k, m, n in ((i - 1, j, nx), (i + 1, j, nx), (i, j - 1, ny), (i, j + 1, ny)):
                if 0 <= k < nx and 0 <= m < ny:
                    face = 2 * n * n * kappa[i, j] * kappa[k, m] / (kappa[i, j] + kappa[k, m])
                    matrix[i, j, i, j] += face
                    matrix[i, j, k, m] -= face
                elif grounded:
                    matrix[i, j, i, j] += 2 * n * n * kappa[i, j]
        return matrix.reshape(nx * ny, nx * ny)

    return assemble
