"""Turn a torch module or a scikit-learn regressor into a model."""

import copy
import hashlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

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
    from pdebench_c2b.models.networks.neural import seeded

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
            fresh = fresh_copy(module)
        layers = [
            (place, type(layer), {key: value for key, value in vars(layer).items() if key[0] != "_"})
            for place, layer in fresh.named_modules()
        ]
        return _identified(Wrapped, name or type(module).__name__, (layers, fresh.state_dict()))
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
    code: list[object] = []
    cls.name, cls.made_from, cls.made_with = name, repr(_description(wrapped, code)), code
    return cls


def _description(value: Any, code: list[object]) -> object:
    """Plain values that are the same in every process. Functions and classes are also added to `code`."""

    def each(items: Any) -> list[object]:
        return [_description(item, code) for item in items]

    if inspect.isfunction(value):
        code.append(value)
        captured = [cell.cell_contents for cell in value.__closure__ or () if cell.cell_contents is not value]
        return value.__qualname__, each([value.__code__, value.__defaults__, captured])
    if inspect.iscode(value):
        return value.co_code, value.co_names, each(value.co_consts)
    if isinstance(value, type):
        code.append(value)
        return value.__qualname__
    if hasattr(value, "get_params"):
        return each([type(value), value.get_params(deep=False)])
    if isinstance(value, dict):
        return each(value.items())
    if isinstance(value, list | tuple):
        return each(value)
    if hasattr(value, "__array__"):
        values = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        return values.shape, hashlib.sha256(values.tobytes()).hexdigest()
    return repr(value)
