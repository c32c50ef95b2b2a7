"""Turn a torch module or a scikit-learn regressor into a model."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import make_dataclass
from typing import TYPE_CHECKING, Any

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.models.base import Rows, State

if TYPE_CHECKING:
    from torch import nn


def from_torch(module: "nn.Module | Callable[..., nn.Module]", name: str | None = None) -> type:
    """A model class that trains `module` with our trainer, from weights that each seed draws anew.

    In place of a module, give a function or class that builds one from the shapes of an observation and a target.
    Its further arguments become settings of the model, if their defaults are numbers or text.
    """
    from torch import nn

    from pdebench_c2b.models.neural.modules import WrappedModule
    from pdebench_c2b.models.neural.trainer import seeded

    options: dict[str, Any] = {}
    if isinstance(module, nn.Module):
        module = copy.deepcopy(module)  # later changes to the original must not reach stored trials
        with seeded(0):
            _require_resettable(module)
    elif callable(module):
        further = list(inspect.signature(module).parameters.values())[2:]
        taken = {*dir(WrappedModule), "name", "state", "layout", "choice"}
        options = {
            each.name: each.default
            for each in further
            if isinstance(each.default, int | float | str) and each.name not in taken
        }
    else:
        raise BenchError(f"from_torch takes a torch.nn.Module or a function that builds one, not {module!r}.")

    def build(self: WrappedModule, state: State) -> nn.Module:
        if isinstance(module, nn.Module):
            return _reset(copy.deepcopy(module))
        shapes = self.layout.observation_grid.shape, self.layout.target_grid.shape
        return module(*shapes, **{key: getattr(self, key) for key in options})

    settings = [(key, type(default), default) for key, default in options.items()]
    members = {"_module": build, "__module__": __name__}
    wrapped = make_dataclass("Wrapped", settings, bases=(WrappedModule,), namespace=members, eq=False)
    return _named(wrapped, name, getattr(module, "__name__", type(module).__name__).strip("<>"))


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
            rows = Rows.of(train)
            self.regressor, self.shape = regressor.fit(rows.inputs, rows.targets), train.target_grid.shape

        def predict(self, observation: Array) -> Array:
            return self.regressor.predict(observation.reshape(len(observation), -1)).reshape(-1, *self.shape)

    return _named(Wrapped, name, type(estimator).__name__)


def _reset(module: "nn.Module") -> "nn.Module":
    for layer in module.modules():
        for method in "reset_parameters", "_reset_parameters":
            getattr(layer, method, lambda: None)()
    return module


def _require_resettable(module: "nn.Module") -> None:
    """Weights that no reset draws would be the same for all seeds, and new each time that the module is built."""
    blank = copy.deepcopy(module)
    for weights in (each for each in blank.parameters() if each.requires_grad):
        weights.detach().fill_(float("nan"))
    for (name, weights), drawn in zip(module.named_parameters(), _reset(blank).parameters(), strict=True):
        if drawn.isnan().any() and (weights != weights.flatten()[0]).any():
            raise BenchError(
                f"No reset_parameters draws {name} of {type(module).__name__}, so the seeds could not vary it; "
                f"give a function that builds the module, as in from_torch(lambda *shapes: {type(module).__name__}())."
            )


def _named(cls: Any, name: str | None, kind: str) -> type:
    """Without a `name`, the class is listed as its variable in a file, and otherwise as the `kind` that it wraps."""
    cls.name, cls.__name__ = name, kind
    return cls
