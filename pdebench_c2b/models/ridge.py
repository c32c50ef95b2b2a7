"""Linear regression."""

from dataclasses import dataclass

from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import Regressor, Rows, State
from pdebench_c2b.models.numerics.leave_one_out import fit_ridge


@dataclass(eq=False)
class Ridge(Regressor):
    """An affine map, with the penalty that has the least leave-one-out error."""

    def _fit(self, rows: Rows, seed: int) -> State:
        fit = fit_ridge(rows.inputs, rows.targets, rows.groups, self._weights)
        return {"coefficients": fit.coefficients, "intercept": fit.intercept}

    def _predict(self, inputs: Array) -> Array:
        return inputs @ self.state["coefficients"] + self.state["intercept"]
