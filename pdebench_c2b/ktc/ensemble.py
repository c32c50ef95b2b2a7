"""Train the networks in a folder, from wherever an earlier call stopped, and answer with their mean."""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import whole_number
from pdebench_c2b.data.exchange.ktc import Measurements
from pdebench_c2b.ktc.examples import TANK, Examples, draw_examples, simulate
from pdebench_c2b.ktc.network import Network, loss
from pdebench_c2b.models.neural.soap import Soap
from pdebench_c2b.models.neural.trainer import seeded
from pdebench_c2b.problems.instrument import LEVELS, recorded
from pdebench_c2b.problems.tank import PIXELS, as_picture
from pdebench_c2b.runtime.console import notify
from pdebench_c2b.runtime.files import PathLike, as_path, exclusive, replacing
from pdebench_c2b.runtime.pool import Pool

_BATCH, _RATE, _DECAY, _SCORE_WEIGHT = 8 * LEVELS, 5e-3, 0.01, 0.3
_TRAINED_PASSES, _AVERAGED_PASSES = 3, 3  # an answer is the mean of the passes after those that were trained
_REGRESSED_AT_ONCE, _SAVING_SECONDS = 200, 30


@dataclass(frozen=True)
class Ensemble:
    """Trained networks for one instrument, and for all seven levels."""

    networks: list[Network]

    @torch.no_grad()
    def segment(self, measured: Measurements) -> dict[int, Array]:
        """Each target's answer as the challenge wants it: 256 × 256 classes, 0 water, 1 resistive and 2 conductive."""
        changes, kept = np.array(list(measured.changes.values())), recorded(measured.level)
        chances: list[Tensor] = []
        for network in self.networks:
            # The water may conduct better or worse than on the day of the calibration.
            scale = np.linalg.norm(network.reference.numpy()[kept]) / np.linalg.norm(measured.reference[kept])
            readings = torch.tensor(scale * changes).flatten(1).float()[None]
            passes = network.passes(readings, slice(measured.level - 1, measured.level))
            chances += map(
                torch.exp, itertools.islice(passes, _TRAINED_PASSES, _TRAINED_PASSES + _AVERAGED_PASSES)
            )
        mean = functional.interpolate(torch.stack(chances).mean(0), PIXELS, mode="bilinear").numpy()
        classes = TANK.mesh_grid(PIXELS).masked((mean[:, 0] > 0.5) + 2 * (mean[:, 1] > 0.5))
        return dict(zip(measured.changes, as_picture(classes).astype(np.uint8), strict=True))


def train_ensemble(
    reference: Array,
    folder: PathLike,
    *,
    networks: int = 2,
    simulations: int = 16_000,
    steps: int = 9000,
    minutes: int = 24,
) -> Ensemble:
    """The networks that `folder` holds. Those that it lacks are first trained, each on a core of its own.

    `reference` (76, 31) is the empty tank's readings. Each network solves so many `simulations`, and trains until it
    has taken its `steps` or its `minutes` are over.
    """
    sizes = (
        whole_number("simulations", simulations, _REGRESSED_AT_ONCE // 2, 10**6),
        whole_number("steps", steps, 1, 10**8),
        60 * whole_number("minutes", minutes, 1, 10**5),
    )
    trainings = [
        _Training(np.asarray(reference, float), as_path(folder), seed, *sizes)
        for seed in range(whole_number("networks", networks, 1, 64))
    ]
    missing = [each for each in trainings if not each.path("network").exists()]
    for _, failure in Pool(min(len(trainings), 2)).map(_Training.run, missing, len(missing)):
        if failure:
            raise failure
    return Ensemble([_restored(each.path("network"))[0] for each in trainings])


@dataclass(frozen=True)
class _Training:
    reference: Array
    folder: Path
    seed: int
    simulations: int
    steps: int
    seconds: int

    def path(self, kind: str) -> Path:
        return self.folder / f"{kind}{self.seed}.safetensors"

    def run(self) -> None:
        started, (finished, unfinished, stored) = (
            time.monotonic(),
            map(self.path, ("network", "partial", "data")),
        )
        with exclusive(finished), seeded(self.seed):
            if finished.exists():
                return
            if unfinished.exists():
                network, progress = _restored(unfinished)
            else:
                network, progress = Network(), torch.zeros(2)
                network.calibrate(torch.tensor(self.reference))
            if not stored.exists():
                _save(simulate(self.simulations, np.random.default_rng(self.seed)), stored)
            simulated = load_file(stored)
            if not unfinished.exists():
                network.regress(self._many_examples(simulated, network))
            self._descend(network, simulated, int(progress[0]), started - float(progress[1]))
            _save(network.state_dict(), finished)
            unfinished.unlink(missing_ok=True)
            stored.unlink()

    def _many_examples(self, simulated: dict[str, Tensor], network: Network) -> Examples:
        rng, count = np.random.default_rng([self.seed, 1]), 2 * self.simulations // _REGRESSED_AT_ONCE
        batches = [
            draw_examples(simulated, network.instrument, _REGRESSED_AT_ONCE, rng) for _ in range(count)
        ]
        return Examples(*map(torch.cat, zip(*batches, strict=True)))

    def _descend(self, network: Network, simulated: dict[str, Tensor], first: int, started: float) -> None:
        """Take a step after each pass. On a slow machine, the schedule shrinks to end in time."""
        rng, optimizer, saved = (
            np.random.default_rng([self.seed, 2, first]),
            Soap(network.parameters()),
            -np.inf,
        )
        for step in range(first, self.steps):
            seconds = time.monotonic() - started
            if (share := max(step / self.steps, seconds / self.seconds)) >= 1:
                break
            if seconds > saved + _SAVING_SECONDS:
                saved = seconds
                _save(
                    network.state_dict() | {"progress": torch.tensor([step, seconds])}, self.path("partial")
                )
                notify(f"Network {self.seed + 1}: step {step}, {share:.0%}")
            if (step - first) % _TRAINED_PASSES == 0:
                examples = draw_examples(simulated, network.instrument, _BATCH, rng)
                passes = network.passes(examples.measured.unflatten(0, (LEVELS, -1)))
            loss(next(passes), examples.images, _SCORE_WEIGHT * share).backward()
            optimizer.step(_RATE * min((step - first + 1) / 30, 1, (1 - share) / 0.7), _DECAY)


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    with replacing(path) as temporary:
        save_file({name: each.contiguous() for name, each in tensors.items()}, temporary)


def _restored(path: Path) -> tuple[Network, Tensor]:
    """A saved network, with its steps and seconds so far if it is unfinished."""
    with seeded(0):
        network = Network()
    try:
        tensors = load_file(path)
        progress = tensors.pop("progress", torch.zeros(2))
        network.load_state_dict(tensors)
    except (SafetensorError, RuntimeError) as error:
        raise BenchError(
            f"{path} is damaged or from another version; delete it, and it is trained anew."
        ) from error
    return network, progress
