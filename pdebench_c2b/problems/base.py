"""What every inverse problem provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np

from pdebench_c2b.core.errors import BenchError, ConvergenceError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.core.limits import MAX_RESOLUTION, require_memory
from pdebench_c2b.core.settings import Range, validate_settings
from pdebench_c2b.problems import derivatives
from pdebench_c2b.solvers.linearization import Linearization

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

Resolution = Annotated[int, Range(ge=4, le=MAX_RESOLUTION)]
Sensors = Annotated[int, Range(ge=2, le=1024)]

_SOLVER_BATCH = 8  # the solvers' LANES, which cannot be imported without loading numba
_SOLVER_BYTES = 640  # the least that any solver needs for each grid point
_VALUES_AT_ONCE = 2**19  # bounds the memory of `observe`, whatever its batch


@dataclass(frozen=True)
class Problem(ABC):
    """A prior, a forward map and a target on any mesh. The dataclass fields are its settings.

    Arrays have samples first. A sample's values must not depend on the others in its batch, to the last bit.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raised whenever the samples change by more than rounding."""
    default_mesh: ClassVar[int]
    smallest_mesh: ClassVar[int] = 1
    metric: ClassVar[str] = "l2"
    """The norm of the relative error that ranks models: "l1", "l2" or "max"."""
    d_low: ClassVar[int] = 64
    """The number of basis functions that C2BNet learns."""
    noise: ClassVar[float] = 0.0
    """The default level of observation noise."""
    sizes: ClassVar[tuple[int, ...]] = (64, 128, 256, 512, 1024)
    """The default training sizes of a study."""
    refinable: ClassVar[tuple[str, ...]] = ("resolution",)
    """The whole-number settings that bring the solver nearer to the equation as they rise. Those that the user
    leaves out are raised until the data is resolved. Empty if the grid is part of the problem's definition."""
    tolerance: ClassVar[float] = 0.005
    """The relative discretization error below which every sample counts as resolved."""
    has_instrument: ClassVar[bool] = False
    """Whether `observe` adds an instrument's faults, drawn from the latents, to what `forward` gives."""
    uses_torch: ClassVar[bool] = False
    """Whether `forward` is written in torch. It then always gets a float64 tensor, and needs no `adjoint`."""
    has_derivatives: ClassVar[bool] = False
    """Whether `linearized`, `jacobian` and gradients through `forward` are offered. It is set for you."""

    resolution: Resolution = 64

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        derivatives.connect(cls)

    def __post_init__(self) -> None:
        validate_settings(self)

    @property
    @abstractmethod
    def latent_names(self) -> tuple[str, ...]:
        """The names of the random parameters that define a sample."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Array:
        """One sample's latent parameters, (latents,), drawn from `rng` alone."""

    @abstractmethod
    def sensor_grid(self) -> Grid:
        """The axes of an observation. One that runs along the target's `x` is named `sensor_x`."""

    @abstractmethod
    def mesh_grid(self, mesh: int) -> Grid:
        """The axes of the target, with `mesh` points along each dimension of space."""

    @abstractmethod
    def target(self, latent: Array, mesh: int) -> Array:
        """The unknowns for `latent` (batch, latents): (batch, *mesh_grid(mesh).shape)."""

    @abstractmethod
    def forward(self, field: Array) -> Array:
        """The observations of `field` (batch, *mesh_grid(resolution).shape): (batch, *sensor_grid().shape).

        A caller may also pass a torch tensor. The result is then one too, and is differentiable if `has_derivatives`.
        """

    def adjoint(self, field: Array, cotangent: Array) -> Array:
        """The gradient of Σ `cotangent` · forward(`field`) in `field`, for a batch of each.

        To give a problem derivatives, define this, or set `uses_torch`, or override `linearized`.
        """
        return self.linearized(field).pull(cotangent)

    def linearized(self, fields: Array) -> Linearization:
        """`forward` at a batch of `fields`, with its derivatives there."""
        return derivatives.refuse(self, fields)

    def jacobian(self, field: Array) -> "LinearOperator":
        """The derivative of the flat observation in the flat field, at one `field` on the solver's grid."""
        return derivatives.as_operator(
            self.linearized(derivatives.one_field(field, self.mesh_grid(self.resolution)))
        )

    def observe(self, latent: Array) -> Array:
        """The noise-free observations for `latent` (batch, latents): (batch, *sensor_grid().shape)."""
        size = self.mesh_grid(self.resolution).size
        require_memory(_SOLVER_BYTES * size, f"Solving at resolution {self.resolution}", "lower it")
        step = _SOLVER_BATCH * max(1, _VALUES_AT_ONCE // (_SOLVER_BATCH * size))
        sensors = self.sensor_grid()
        require_memory(32 * len(latent) * sensors.size, "This batch", "use fewer sensors or samples")
        observation = np.empty((len(latent), *sensors.shape))
        for start in range(0, len(latent), step):
            part = slice(start, start + step)
            solved = self.forward(self.target(latent[part], self.resolution))
            observation[part] = checked_values(
                solved, observation[part].shape, f"{type(self).__name__}.forward"
            )
        return observation

    def _checked(self, field: Array) -> Array:
        """The argument of `forward` as an array, if it is a batch on the solver's grid."""
        field, shape = np.asarray(field), self.mesh_grid(self.resolution).shape
        if field.shape[1:] != shape:
            raise BenchError(
                f"{type(self).__name__} at resolution {self.resolution} takes fields of shape "
                f"(batch, {', '.join(map(str, shape))}), not {field.shape}."
            )
        return field


def checked_values(values: Array, shape: tuple[int, ...], source: str) -> Array:
    """What a problem's method `source` returned, as float64. It must be real, finite and of exactly `shape`."""
    if np.iscomplexobj(values):
        raise BenchError(f"{source} returned complex values; put their two parts on an axis.")
    values = np.asarray(values, dtype=float)
    if values.shape != shape:
        raise BenchError(f"{source} returned shape {values.shape} where its grid or names say {shape}.")
    if not np.isfinite(values).all():
        raise ConvergenceError(f"{source} returned a value that is not finite; check the settings.")
    return values
