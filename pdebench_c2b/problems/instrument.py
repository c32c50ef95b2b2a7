"""The instrument of the Kuopio Tomography Challenge 2023: what it drives, what it reads, and its imperfections.

Electrodes are counted from 0 here. A transfer matrix R, (..., 32, 32), gives their voltages R I for currents I.
"""

from typing import NamedTuple, Self

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array

ELECTRODES, LEVELS = 32, 7
CURRENT = 1.47
"""The files state 1.41 to 1.51 for the 16 sources, but the voltages show the same current in all, to 0.6%."""

# Every second electrode is a source: towards the next one, and then towards each quarter of the wall.
SOURCES, SINKS = np.transpose(
    [(source, (source + 2) % ELECTRODES) for source in range(0, ELECTRODES, 2)]
    + [
        (source, sink)
        for sink in range(0, ELECTRODES, 8)
        for source in range(0, ELECTRODES, 2)
        if source != sink
    ]
)
PATTERNS = np.eye(ELECTRODES)[SOURCES] - np.eye(ELECTRODES)[SINKS]
"""The unit currents of each pattern: (76, 32)."""
METERS = -np.diff(np.eye(ELECTRODES))
"""From the voltages to the differences of neighbours that are recorded: (32, 31)."""
SHAPE = len(PATTERNS), ELECTRODES - 1

_ROWS = np.arange(len(PATTERNS))
_NEXT, _PREVIOUS = (np.roll(np.eye(ELECTRODES), step, axis=1) for step in (1, -1))
_FAULTY = 30  # its meter reads 3% low, and is far from linear when it is the source

# The meters repeat to 2e-5, so the errors below stand for what the model lacks. Their forms and sizes are those of
# the misfit on the challenge's four training targets, and all but the currents' grow with the signal.
_SOFTEST, _LOUDEST = 0.5, 3.0  # the range of a factor on all errors and drifts
_QUIET = 0.03  # volts that count as signal even in an empty tank
_DRIFT, _CONTACT_DRIFT = 0.01, 0.004
_SINGLE_ERRORS = np.where(PATTERNS == 0, 0.002, 0.015)
_SINGLE_ERRORS[:, _FAULTY] *= np.where(SOURCES == _FAULTY, 15, 2)
_CURRENT_ERRORS = np.where(SOURCES == _FAULTY, 5e-3, 3e-4)[:, None]
_SOURCE_ERRORS, _SOURCE_WAVES, _PATTERN_WAVES, _SHARED_WAVES = 0.0015, 0.002, 0.002, 0.005
_ORDERS = np.arange(1, 7)[:, None]
_PHASES = 2 * np.pi * _ORDERS * np.arange(ELECTRODES) / ELECTRODES
_WAVES = np.concatenate([np.cos(_PHASES) / _ORDERS, np.sin(_PHASES) / _ORDERS])


def recorded(level: int) -> Array:
    """Which of the (76, 31) values are left at a `level`, which loses the first 2(level − 1) electrodes."""
    lost = 2 * (level - 1)
    return (np.minimum(SOURCES, SINKS) >= lost)[:, None] & (np.arange(ELECTRODES - 1) >= lost)


class Instrument(NamedTuple):
    """The lasting faults of one instrument, or of a batch of them along a first axis.

    The sink is earthed, and each electrode's voltage is read against the earth before neighbours are subtracted.
    """

    scale: Array
    """The water's resistivity, as a multiple of the nominal one."""
    leak: Array
    """The conductance from each electrode to the earth."""
    earth: Array
    """The resistance from the sink to the earth."""
    contact: Array
    """A resistance in series with every electrode. It is negative, as real ones act as if they were wider."""
    spread: Array
    """How much each electrode takes part in its neighbours' voltages and currents."""
    leaks: Array
    """What each electrode adds to `leak`."""
    contacts: Array
    """What each electrode adds to `contact`."""
    shifts: Array
    """Each electrode's displacement along the wall, in units of their spacing."""
    gains: Array
    """The relative error of each electrode's meter."""
    strengths: Array
    """The relative error of each source's current."""

    @classmethod
    def typical(cls) -> Self:
        """One whose electrodes are all alike, with round figures that suit the measured empty tank."""
        return cls(*np.array([[1.04], [5e-4], [0.25], [-0.15], [-0.01]]), *np.zeros((5, ELECTRODES)))

    @classmethod
    def deviations(cls) -> Self:
        """How far an instrument may be from the typical one. The challenge's is about this far."""
        each = np.outer([3e-4, 0.01, 0.01, 0.006, 0.006], np.ones(ELECTRODES))
        each[3, _FAULTY] = 0.03
        return cls(*np.array([[0.03], [2e-4], [0.1], [0.03], [0.01]]), *each)

    @classmethod
    def of(cls, faults: Array) -> Self:
        """From all its numbers in one row: (..., FAULTS)."""
        return cls(*np.split(faults, np.cumsum([each.shape[-1] for each in cls.typical()])[:-1], axis=-1))

    @classmethod
    def fitted(cls, empty_transfer: Array, reference: Array) -> Self:
        """The instrument that best explains the readings `reference` (76, 31) of the empty tank."""
        from scipy.optimize import least_squares

        if np.shape(reference) != SHAPE or not np.isfinite(reference).all():
            raise BenchError(f"A calibration needs all {SHAPE[0]} × {SHAPE[1]} readings of the empty tank.")
        # What is left unexplained is about 0.002 on an idle electrode, and ten times that on a driven one.
        trust = np.where(PATTERNS == 0, 1 / 0.002, 1 / 0.02)

        def misfits(steps: Array) -> Array:
            voltages = (cls.typical().moved(steps).read(empty_transfer) - reference) @ np.linalg.pinv(METERS)
            voltages -= np.average(voltages, axis=1, weights=trust**2, keepdims=True)
            return np.append(trust * voltages, steps)

        return cls.typical().moved(least_squares(misfits, np.zeros(FAULTS), max_nfev=20).x)

    def moved(self, steps: Array) -> Self:
        """With each fault changed by so many `steps` (..., FAULTS) of its deviation."""
        return type(self)(
            *(a + b * c for a, b, c in zip(self, self.deviations(), self.of(steps), strict=True))
        )

    def scattered(self, rng: np.random.Generator, count: int, share: float = 1.0) -> Self:
        """A batch of instruments that differ from this one by that `share` of the deviations."""
        return self.moved(share * rng.standard_normal((count, FAULTS)))

    def measure(self, transfer: Array, empty_transfer: Array, rng: np.random.Generator) -> Array:
        """The change of the readings from the empty tank to each `transfer`, with drift and errors: (batch, 76, 31)."""
        count = len(transfer)
        loudness = np.exp(rng.uniform(np.log(_SOFTEST), np.log(_LOUDEST), (count, 1)))
        drifted = self.moved(_DRIFT * loudness * rng.standard_normal((count, FAULTS)))
        contacts = drifted.contacts + _CONTACT_DRIFT * loudness * rng.standard_normal((count, ELECTRODES))
        voltages = drifted._replace(contacts=contacts).voltages(transfer)
        change = voltages - self.voltages(empty_transfer)
        size = _QUIET + np.sqrt(change.var(axis=2).mean(axis=1))[:, None, None]

        def normal(*shape: int) -> Array:
            return rng.standard_normal((count, *shape), np.float32)

        errors = (
            _SINGLE_ERRORS * normal(*PATTERNS.shape) + _PATTERN_WAVES * normal(SHAPE[0], len(_WAVES)) @ _WAVES
        )
        errors += _SHARED_WAVES * normal(1, len(_WAVES)) @ _WAVES
        by_source = _SOURCE_ERRORS * normal(ELECTRODES // 2, ELECTRODES)
        errors += PATTERNS[:, ::2] @ (
            by_source + _SOURCE_WAVES * normal(ELECTRODES // 2, len(_WAVES)) @ _WAVES
        )
        errors = size * errors + _CURRENT_ERRORS * normal(SHAPE[0], 1) * voltages
        return (change + loudness[..., None] * errors) @ METERS

    def read(self, transfer: Array) -> Array:
        """The readings, (..., 76, 31)."""
        return self.voltages(transfer) @ METERS

    def voltages(self, transfer: Array) -> Array:
        """What the meter of each electrode shows, (..., 76, 32). The leak is small, and taken to first order."""
        mixing = np.eye(ELECTRODES) + self.shifts[..., None] * (_NEXT - _PREVIOUS) / 2
        mixing = mixing + self.spread[..., None] * (_NEXT + _PREVIOUS - 2 * np.eye(ELECTRODES))
        series = (self.contact + self.contacts)[..., None] * np.eye(ELECTRODES)
        transfer = self.scale[..., None] * (mixing @ transfer @ mixing.swapaxes(-1, -2) + series)

        def earthed(currents: Array) -> Array:
            voltages = currents @ transfer
            sink = voltages[..., _ROWS, SINKS] + self.earth * currents[..., _ROWS, SINKS]
            return voltages - sink[..., None]

        leaked = (self.leak + self.leaks)[..., None, :] * earthed(PATTERNS)
        leaked[..., _ROWS, SINKS] -= leaked.sum(axis=-1)
        currents = CURRENT * (1 + self.strengths[..., SOURCES, None])
        return currents * earthed(PATTERNS - leaked) * (1 + self.gains[..., None, :])


FAULTS = sum(map(len, Instrument.typical()))
