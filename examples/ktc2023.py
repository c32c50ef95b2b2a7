"""An entry to the Kuopio Tomography Challenge 2023: python ktc2023.py INPUT_FOLDER OUTPUT_FOLDER LEVEL

The first call fits the instrument's faults to ref.mat, simulates that instrument, and trains two networks for all
seven levels, one on each of two cores. They are kept in ./ktc2023-work, and an interrupted call resumes from there.
docs/measured.md explains the method.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from scipy.io import savemat
from torch import Tensor, nn
from torch.nn import functional

from pdebench_c2b import BenchError, get_problem
from pdebench_c2b.data.exchange.ktc import read_measurements
from pdebench_c2b.models.neural.soap import Soap
from pdebench_c2b.problems.instrument import ELECTRODES, LEVELS, SHAPE, Instrument, recorded
from pdebench_c2b.problems.tank import PIXELS, WATER_DRIFT, as_picture
from pdebench_c2b.results.ktc import similarity, window
from pdebench_c2b.runtime.files import exclusive, replacing, writing
from pdebench_c2b.runtime.pool import Pool

WORK = Path("ktc2023-work")
NETWORKS, SIMULATIONS, REGRESSED, STEPS = 2, 16_000, 30_000, 8000
MOST_SECONDS = 24 * 60  # on a slow machine, the training's schedule shrinks to fit into this
BATCH, RATE, DECAY, SCORE_WEIGHT = 8 * LEVELS, 5e-3, 0.01, 0.3
DOUBT = 0.3  # the share of an instrument's usual faults that the calibration may have missed
COMPONENTS, BANDS = 256, (32, 96)  # the principal components that are kept, and where each image's share ends

TANK = get_problem("tank", resolution=192)
Tensors = dict[str, Tensor]


def simulate(rng: np.random.Generator) -> Tensors:
    """Random objects: how they change the transfer matrix, and their contrast on 96 × 96 cells."""
    changes, images = [], []
    for _ in range(SIMULATIONS // 16):
        fields = TANK.target(np.array([TANK.draw(rng) for _ in range(16)]), TANK.resolution)
        changes.append(torch.tensor(TANK.transfer(fields) - TANK.empty_transfer).float())
        images.append(functional.avg_pool2d(torch.tensor(fields), 2).half())
    return {"changes": torch.cat(changes), "images": torch.cat(images)}


def examples(
    simulated: Tensors, instrument: Instrument, count: int, rng: np.random.Generator
) -> list[Tensor]:
    """Simulations, turned and mirrored: new measurements, the water's drift with the exact change, and the images."""
    rows, turns = rng.integers(len(simulated["images"]), size=count), rng.integers(ELECTRODES, size=count)
    mirror, water = rng.choice([-1, 1], count), np.exp(rng.normal(0, WATER_DRIFT, (count, 1, 1)))
    order = (mirror[:, None] * np.arange(ELECTRODES) + turns[:, None]) % ELECTRODES
    changes = water * simulated["changes"].numpy()[rows[:, None, None], order[:, :, None], order[:, None]]
    cos, sin = np.cos(2 * np.pi * turns / ELECTRODES), np.sin(2 * np.pi * turns / ELECTRODES)
    moves = torch.tensor(np.array([[cos, mirror * sin, 0 * cos], [-sin, mirror * cos, 0 * cos]]))
    places = functional.affine_grid(moves.permute(2, 0, 1).float(), [count, 1, 64, 64], align_corners=False)
    images = functional.grid_sample(simulated["images"][rows, None].float(), places, align_corners=False)
    empty = TANK.empty_transfer
    measured = instrument.scattered(rng, count, DOUBT).measure(changes + water * empty, empty, rng)
    exact = np.c_[water[:, 0] - 1, changes.reshape(count, -1)]
    return [torch.tensor(measured).flatten(1).float(), torch.tensor(exact).float(), images]


class Block(nn.Sequential):
    """A residual pair of convolutions."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv2d(width, width, 3, padding=1), nn.GELU(), nn.Conv2d(width, width, 1))

    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values)


class Network(nn.Module):
    """A regression for each level gives three images of rising detail, and a small U-Net segments them."""

    def __init__(self, fine: int = 48, coarse: int = 64) -> None:
        super().__init__()
        self.register_buffer("reference", torch.zeros(SHAPE))
        self.register_buffer("progress", torch.zeros(2))  # steps and seconds
        self.register_buffer("to_components", torch.zeros(LEVELS, np.prod(SHAPE), 1 + COMPONENTS))
        self.register_buffer("to_image", torch.zeros(COMPONENTS, 32 * 32))
        self.entry, self.places = nn.Conv2d(3, fine, 2, 2), nn.Parameter(torch.zeros(LEVELS, 16 * 16 * fine))
        self.overview = nn.Sequential(
            nn.Linear(COMPONENTS + 1 + LEVELS, 64), nn.LayerNorm(64), nn.Linear(64, 512)
        )
        self.first, self.down, self.told = Block(fine), nn.Conv2d(fine, coarse, 2, 2), nn.Conv2d(8, coarse, 1)
        self.up = nn.Sequential(Block(coarse), Block(coarse), nn.ConvTranspose2d(coarse, fine, 2, 2))
        self.last = nn.Sequential(Block(fine), Block(fine), nn.GELU(), nn.Conv2d(fine, 8, 3, padding=1))
        nn.init.constant_(self.last[-1].bias, -2)  # most cells are water

    def regress(self, measured: Tensor, exact: Tensor, images: Tensor) -> None:
        """Fit the linear maps, which lead through the principal components of the exact change."""
        weights = 1 / (measured.double().norm(dim=1, keepdim=True) + 0.3)  # as errors grow with the signal
        measured, (water, changes) = weights * measured, (weights * exact).tensor_split([1], dim=1)
        variances, axes = torch.linalg.eigh(changes.T @ changes / len(changes))
        components = changes @ (axes / variances.abs().sqrt()).flip(1)[:, :COMPONENTS]
        gram, cross = measured.T @ measured, measured.T @ torch.cat([water, components], 1)
        gram.diagonal().mul_(1 + 1e-9)
        for level, matrix in enumerate(self.to_components, start=1):
            kept = torch.tensor(recorded(level).ravel())
            matrix[kept] = torch.linalg.solve(gram[kept][:, kept], cross[kept]).float()
        self.to_image[:] = (
            components.T @ (weights * functional.avg_pool2d(images, 2).flatten(1)) / len(images)
        )

    def forward(self, measured: Tensor) -> Tensor:
        """From (level, batch, 2356) to the log chances of resistive, conductive and water: (all, 3, 64, 64)."""
        water, components = (measured @ self.to_components).flatten(0, 1).tensor_split([1], dim=1)
        components, count = components / (1 + water), len(water)
        levels = torch.eye(LEVELS).repeat_interleave(count // LEVELS, dim=0)
        bands = zip(components.tensor_split(BANDS, 1), self.to_image.tensor_split(BANDS), strict=True)
        images = torch.stack([a @ b for a, b in bands], -1) * torch.tensor([3, 6, 6])
        size = (components.square().mean(dim=1, keepdim=True) + 1e-12).sqrt()
        overview = self.overview(torch.cat([components / size, size.log(), levels], 1))

        def planes(values: Tensor, side: int) -> Tensor:  # with the channels last in memory, which is faster
            return values.view(count, side, side, -1).permute(0, 3, 1, 2)

        fine = self.entry(planes(images / (1 + images**2 / 4).sqrt(), 32)) + planes(levels @ self.places, 16)
        fine = self.first(fine)
        fine = fine + self.up(self.down(fine) + self.told(planes(overview, 8)))
        logits = functional.pixel_shuffle(self.last(fine), 2).contiguous()
        logits = functional.interpolate(logits, scale_factor=2, mode="bilinear")
        return functional.pad(logits, (0, 0, 0, 0, 0, 1)).log_softmax(1)


def loss(log_chances: Tensor, images: Tensor, score_weight: float) -> Tensor:
    """The cross-entropy, less a multiple of the challenge's score for the chances."""
    shares = torch.cat([(-images).relu(), images.relu(), 1 - images.abs()], 1)
    ours, theirs, near = log_chances[:, :2].exp(), shares[:, :2], torch.tensor(window(16)).float()
    means = (near @ functional.avg_pool2d(each, 4) @ near.T for each in (ours, theirs, ours * theirs))
    return -(log_chances * shares).sum(1).mean() - score_weight * similarity(*means).mean()


def save(tensors: Tensors, path: Path) -> None:
    with replacing(path) as temporary:
        save_file({name: each.contiguous() for name, each in tensors.items()}, temporary)


def train(task: tuple[int, np.ndarray]) -> None:
    """Bring one network to the end of its training, from wherever it stopped."""
    (seed, reference), started = task, time.monotonic()
    finished, unfinished, stored = (
        WORK / f"{kind}{seed}.safetensors" for kind in ("network", "partial", "data")
    )
    with exclusive(finished):
        if finished.exists():
            return
        torch.manual_seed(seed)
        if not stored.exists():
            save(simulate(np.random.default_rng(seed)) | {"reference": torch.tensor(reference)}, stored)
        simulated, network = load_file(stored), Network()
        instrument = Instrument.fitted(TANK.empty_transfer, simulated["reference"].numpy())
        if unfinished.exists():
            network.load_state_dict(load_file(unfinished))
        else:
            rng, network.reference[:] = np.random.default_rng([seed, 1]), simulated["reference"]
            batches = [examples(simulated, instrument, 200, rng) for _ in range(REGRESSED // 200)]
            network.regress(*map(torch.cat, zip(*batches, strict=True)))
            del batches
        first, started = int(network.progress[0]), started - float(network.progress[1])
        rng, optimizer = np.random.default_rng([seed, 2, first]), Soap(network.parameters())
        for step in range(first, STEPS):
            seconds = time.monotonic() - started
            if (share := max(step / STEPS, seconds / MOST_SECONDS)) >= 1:
                break
            if step % 250 == 0:
                network.progress[:] = torch.tensor([step, seconds])
                save(network.state_dict(), unfinished)
                print(f"Network {seed + 1}: step {step}, {share:.0%}", file=sys.stderr, flush=True)
            measured, _, images = examples(simulated, instrument, BATCH, rng)
            loss(network(measured.unflatten(0, (LEVELS, -1))), images, SCORE_WEIGHT * share).backward()
            optimizer.step(RATE * min((step - first + 1) / 30, 1, (1 - share) / 0.7), DECAY)
        save(network.state_dict(), finished)
        unfinished.unlink(missing_ok=True)
        stored.unlink()


@torch.no_grad()
def chances(path: Path, changes: np.ndarray, reference: np.ndarray, level: int) -> Tensor:
    """One network's chance of each class in each pixel: (target, 3, 256, 256)."""
    network = Network()
    network.load_state_dict(load_file(path))
    # The water may conduct better or worse than on the day of the calibration.
    scale = np.linalg.norm(network.reference.numpy()[recorded(level)]) / np.linalg.norm(
        reference[recorded(level)]
    )
    at_each_level = network(torch.tensor(scale * changes).flatten(1).float()).unflatten(0, (LEVELS, -1))
    return functional.interpolate(at_each_level[level - 1].exp(), PIXELS, mode="bilinear")


def main(input_folder: Path, output_folder: Path, level: int) -> None:
    measured, paths = (
        read_measurements(input_folder, level),
        [WORK / f"network{k}.safetensors" for k in range(NETWORKS)],
    )
    with writing(output_folder):
        output_folder.mkdir(parents=True, exist_ok=True)
    tasks = [(seed, measured.reference) for seed, path in enumerate(paths) if not path.exists()]
    for _, failure in Pool(NETWORKS).map(train, tasks, len(tasks)):
        if failure:
            raise failure
    changes = np.array(list(measured.changes.values()))
    mean = sum(chances(path, changes, measured.reference, level) for path in paths).numpy() / NETWORKS
    classes = TANK.mesh_grid(PIXELS).masked((mean[:, 0] > 0.5) + 2 * (mean[:, 1] > 0.5))
    for number, picture in zip(measured.changes, as_picture(classes), strict=True):
        savemat(output_folder / f"{number}.mat", {"reconstruction": picture.astype(np.uint8)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("input_folder", type=Path, help="holds ref.mat and each data<k>.mat")
    parser.add_argument("output_folder", type=Path, help="gets each <k>.mat")
    parser.add_argument("level", type=int, choices=range(1, LEVELS + 1))
    try:
        main(**vars(parser.parse_args()))
    except BenchError as error:
        sys.exit(f"Error: {error}")
