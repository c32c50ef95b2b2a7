"""Our own entry in the physics track: one rule for all problems, which held-out samples steer."""

from dataclasses import dataclass, replace
from typing import Annotated, TypeAlias

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.settings import Range
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.models.auto import Auto, blend_shares
from pdebench_c2b.models.base import Rows, State, part, prefixed
from pdebench_c2b.models.neural.base import Neural
from pdebench_c2b.models.numerics.norms import mean_error
from pdebench_c2b.models.numerics.spread import evidence, strengths
from pdebench_c2b.models.physics.base import Calibrated, split_judges
from pdebench_c2b.models.physics.gauss_newton import GaussNewton
from pdebench_c2b.models.physics.scenes import inversion

Found: TypeAlias = tuple[Array, Array]
"""Flat guesses, and clues to the size of their errors."""

_FEWEST_SAMPLES = 16
_FIRST_JUDGES, _HOPELESS = 12, 1.5
"""Solves are dear, so an ingredient is dropped if it is this many times worse than the best on the first judges."""
_MISLEADING = 1.2
"""Past 1, the tangent foretells an observation worse than no change would, as when waves skip a cycle."""
_MODES, _SCENE_FIELDS = 256, 256
_WORTHWHILE = 0.97
"""A blend must have at most this share of its best ingredient's error."""


@dataclass(eq=False)
class AutoPhysics(Calibrated, Neural):
    """A blend of auto, Gauss–Newton, and a fit of copies of a learned template, chosen on held-out samples.

    x = Σₘ shareₘ · modelₘ(y). The third model fits x(p) = b + Σₖ vₖ T(Aₖ(p − cₖ)) through the solver. The training
    targets give the template T, whether its copies add up or hide each other, and the prior of v, A and c.
    """

    effort: Annotated[float, Range(gt=0, le=1000)] = 1.0
    """Multiplies the training steps of `auto`, and the number of targets that the copies' prior is learned from."""
    copies: Annotated[int, Range(ge=0, le=32)] = 6
    """The most copies of the template in one target; 0 leaves that model out."""

    def _fit(self, rows: Rows, seed: int) -> State:
        learners, judges = (rows[each] for each in split_judges(rows, seed))
        names = ["auto", "gauss-newton", "scenes"] if rows.samples >= _FEWEST_SAMPLES else ["auto"]
        if "gauss-newton" in names and self._gauss_newton().tangent_misses(learners) > _MISLEADING:
            names.remove("gauss-newton")
        states = {name: state for name in names if (state := self._fitted(name, learners, seed))}
        found = self._contenders(states, judges) if len(judges) else {}
        shares = self._shares({name: each[0] for name, each in found.items()}, judges.targets)
        self.choice = " + ".join(f"{share:.2f} {name}" for name, share in shares.items())

        state = {f"share.{name}": np.array([share]) for name, share in shares.items()}
        for name in sorted({*shares, "auto"} if "scenes" in shares else shares):
            # The scenes would gain little from the judges, and so would `auto` as their mere starting point.
            is_refitted = name in shares and name != "scenes" and len(judges)
            state |= prefixed(name, self._fitted(name, rows, seed) if is_refitted else states[name])
        guesses, clues = _blended(found, shares) if found else (judges.targets, np.empty((0, 1)))
        return state | evidence(guesses, judges.targets, clues)

    def _inverted(self, state: State, inputs: Array) -> Found:
        shares = {name: share[0] for name, share in sorted(part("share", state).items())}
        states = {name: part(name, state) for name in {*shares, "auto"}}
        return _blended({name: self._found(name, states, inputs) for name in shares}, shares)

    def _fitted(self, name: str, rows: Rows, seed: int) -> State:
        """The state of one ingredient, which is empty if it does not apply."""
        if name == "gauss-newton":
            return self._gauss_newton().statistics(rows)
        if name == "scenes":
            fields = max(_FEWEST_SAMPLES, round(self.effort * _SCENE_FIELDS))
            return inversion.fit(rows, self.layout, self._physics, self.copies, fields, seed)
        auto, layout = self._auto(), replace(self.layout, latent_names=(), n_train=len(rows), n_test=0)
        auto.use_device(self._wanted_device)
        observation = rows.inputs.reshape(-1, *layout.observation_grid.shape)
        target = rows.targets.reshape(-1, *layout.target_grid.shape)
        auto.fit(Dataset(**vars(layout), observation=observation, target=target, groups=rows.groups), seed)
        self._used_devices, self.training_curves = auto._used_devices, auto.training_curves
        return auto.state

    def _found(self, name: str, states: dict[str, State], inputs: Array) -> Found:
        """One ingredient's guesses, with its clues."""
        if name == "gauss-newton":
            return self._gauss_newton()._inverted(states[name], inputs)
        auto = self._auto()
        auto.state = states["auto"]
        first = auto.predict(inputs.reshape(-1, *self.layout.observation_grid.shape)).reshape(len(inputs), -1)
        if name == "auto":
            return first, strengths(inputs)
        fields, clues = zip(
            *map(inversion.Inversion(states[name], self._physics), inputs, first), strict=True
        )
        return np.array(fields), np.array(clues)

    def _contenders(self, states: dict[str, State], judges: Rows) -> dict[str, Found]:
        """What each ingredient makes of the judges, unless it is hopeless on the first few."""
        early, late = judges[:_FIRST_JUDGES], judges[_FIRST_JUDGES:]
        found = {name: self._found(name, states, early.inputs) for name in states}
        errors = {name: mean_error(each[0], early.targets, self.layout) for name, each in found.items()}
        found = {
            name: each for name, each in found.items() if errors[name] <= _HOPELESS * min(errors.values())
        }
        for name, (guesses, clues) in found.items() if len(late) else ():
            more = self._found(name, states, late.inputs)
            found[name] = np.concatenate([guesses, more[0]]), np.concatenate([clues, more[1]])
        return found

    def _shares(self, guesses: dict[str, Array], truth: Array) -> dict[str, float]:
        if len(guesses) < 2:
            return {next(iter(guesses), "auto"): 1.0}
        errors = {name: mean_error(each, truth, self.layout) for name, each in guesses.items()}
        shares, best = blend_shares(guesses, truth, self.layout), min(errors, key=errors.__getitem__)
        blend = np.sum([share * guesses[name] for name, share in shares.items()], axis=0)
        is_worthwhile = best == "auto" or mean_error(blend, truth, self.layout) < _WORTHWHILE * errors[best]
        return dict(sorted(shares.items())) if is_worthwhile else {best: 1.0}

    def _auto(self) -> Auto:
        auto = Auto(effort=self.effort)
        auto.layout = self.layout
        return auto

    def _gauss_newton(self) -> GaussNewton:
        model = GaussNewton(modes=_MODES)
        model.layout, model.physics = self.layout, self._physics
        return model


def _blended(found: dict[str, Found], shares: dict[str, float]) -> Found:
    """The weighted mean of the guesses, with the clues of the largest share."""
    guesses = np.sum([share * found[name][0] for name, share in shares.items()], axis=0)
    return guesses, found[max(shares, key=shares.__getitem__)][1]
