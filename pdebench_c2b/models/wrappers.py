"""Turn a torch module or a scikit-learn regressor into a model."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import flat_samples

if TYPE_CHECKING:
    from torch import nn

Shape = tuple[int, ...]


def from_torch(module: "nn.Module | Callable[[Shape, Shape], nn.Module]", name: str | None = None) -> type:
    """A model class that trains `module` with our trainer, from weights that each seed draws anew.

    In place of a module, give a function or class that builds one from the shapes of an observation and a target.
    """
    from torch import nn

    from pdebench_c2b.models.networks.modules import ModuleModel
    from pdebench_c2b.models.networks.tensors import seeded

    if isinstance(module, nn.Module):
        module = copy.deepcopy(module)  # later changes to the original must not reach stored trials

    def fresh_copy(original: nn.Module) -> nn.Module:
        duplicate = copy.deepcopy(original)
        for layer in duplicate.modules():
            for method in "reset_parameters", "_reset_parameters":
                getattr(layer, method, lambda: None)()
        return duplicate

    @dataclass(eq=False)
    class Wrapped(ModuleModel):
        def _module(self) -> nn.Module:
            if isinstance(module, nn.Module):
                return fresh_copy(module)
            return module(self.layout.observation_grid.shape, self.layout.target_grid.shape)

    if isinstance(module, nn.Module):
        with seeded(0):  # what a reset leaves as it is counts as part of the model
            return _identified(Wrapped, name or type(module).__name__, fresh_copy(module))
    if not callable(module):
        raise BenchError(f"from_torch takes a torch.nn.Module or a function that builds one, not {module!r}.")
    return _identified(Wrapped, name or getattr(module, "__name__", "module").strip("<>"), module)


def from_sklearn(estimator: Any, name: str | None = None) -> type:
    """A model class that fits a clone of `estimator` to flattened samples, one for each output if need be."""
    from sklearn.base import clone
    from sklearn.multioutput import MultiOutputRegressor
    from sklearn.utils import get_tags

    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise BenchError(f"from_sklearn takes a scikit-learn regressor, such as Ridge(), not {estimator!r}.")

    class Wrapped:
        def fit(self, train: Dataset, seed: int) -> None:
            regressor = clone(estimator)
            unseeded = [
                key
                for key, value in regressor.get_params().items()
                if key.endswith("random_state") and value is None
            ]
            regressor.set_params(**dict.fromkeys(unseeded, seed))
            if not get_tags(regressor).target_tags.multi_output:
                regressor = MultiOutputRegressor(regressor)
            self.regressor, self.shape = regressor.fit(*flat_samples(train)), train.target_grid.shape

        def predict(self, observation: Array) -> Array:
            return self.regressor.predict(observation.reshape(len(observation), -1)).reshape(-1, *self.shape)

    return _identified(Wrapped, name or type(estimator).__name__, estimator)


def _identified(cls: Any, name: str, wrapped: object) -> type:
    """Record what the class wraps, so that stored results follow it."""
    cls.name, cls.made_from = name, (wrapped,)
    return cls
