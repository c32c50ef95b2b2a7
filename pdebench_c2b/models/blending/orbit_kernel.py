"""Kernel ridge on samples and their images, where leaving a sample out leaves its images out too."""

import numpy as np
from scipy.linalg import blas, lapack

from pdebench_c2b.grid import Array
from pdebench_c2b.limits import require_memory
from pdebench_c2b.models.base import State, part
from pdebench_c2b.models.kernel import kernel_matrix
from pdebench_c2b.models.numerics.linalg import blocks
from pdebench_c2b.models.numerics.scaling import scaled

_SMALLEST_PENALTY = 1e-12


def fit_orbit_kernel(tuned: State, inputs: Array, targets: Array, copies: int) -> tuple[State, Array]:
    """Refit the kernel of `tuned` to rows that come in runs of `copies`, and predict each from the others.

    Its width and penalty stay: those of a Gaussian process do not depend on the sample count.
    """
    require_memory(9 * len(inputs) ** 2, f"A kernel on {len(inputs):,} rows", "lower the setting rows")
    centres, mean = scaled(part("scaling", tuned), inputs), targets.mean(axis=0)
    penalty = max(tuned["penalty"][0], _SMALLEST_PENALTY)
    while (root := _inverse_root(tuned, centres, penalty)) is None:
        penalty *= 100
    half = blas.dtrmm(1.0, root, (targets - mean).T, side=1, overwrite_b=True)
    coefficients = blas.dtrmm(1.0, root, half, side=1, trans_a=True, overwrite_b=True).T
    # Leaving out the rows B changes their residuals to ((K⁻¹)_BB)⁻¹ (K⁻¹Y)_B.
    inverses = np.stack(
        [root[run, run.start :] @ root[run, run.start :].T for run in blocks(len(root), copies)]
    )
    residuals = np.linalg.inv(inverses) @ coefficients.reshape(len(inverses), copies, -1)
    fitted = {
        "centres": centres,
        "coefficients": coefficients,
        "intercept": mean + 2 * coefficients.sum(axis=0),
    }
    return tuned | fitted, targets - residuals.reshape(targets.shape)


def _inverse_root(tuned: State, centres: Array, penalty: float) -> Array | None:
    """The upper triangular R with RRᵀ = (K + penalty)⁻¹, or None if rounding leaves K indefinite."""
    gram = np.zeros((len(centres), len(centres)))
    for block in blocks(len(centres), 256):
        # 1 restores the kernel's value at 0, and another 1 stands for the intercept.
        gram[block, : block.stop] = kernel_matrix(tuned, centres[block], centres[: block.stop]) + 2
    np.fill_diagonal(gram, 2 + penalty)
    factor, failed = lapack.dpotrf(gram.T, overwrite_a=True)
    return None if failed else lapack.dtrtri(factor, overwrite_c=True)[0]
