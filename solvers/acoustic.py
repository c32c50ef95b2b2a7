"""The acoustic solver, on `seismic`."""

import dataclasses
import functools

import deepwave
import numpy as np
import torch
from study import cost_table, distances, figure, latents, side_by_side, table

from pdebench_c2b.core.grid import Array
from pdebench_c2b.problems.seismic import FREQUENCY, NODES, SPACING, STEP, STEPS, Seismic
from pdebench_c2b.solvers.acoustic import COURANT

PROBLEM, SPONGE, SINGLE = Seismic(), Seismic(sponge=120), Seismic(precision="single")
Layer = tuple[int, int, int]
"""The nodes of a matched layer at the sides, at the top and at the bottom."""


def deepwave_records(speed: torch.Tensor, layer: Layer, every: int = 1) -> torch.Tensor:
    """Deepwave's `PROBLEM.forward` for one field. Its gradient is summed over `every` so many steps."""
    survey, (side, top, bottom) = PROBLEM.survey, layer
    sources, receivers = (
        torch.tensor(each / SPACING).round().long() for each in (survey.sources, survey.receivers)
    )
    pulse = speed.new_zeros(len(sources), 1, STEPS)
    pulse[..., : len(survey.wavelet)] = (
        -torch.tensor(survey.wavelet) / SPACING**2
    )  # its source has the other sign
    records = deepwave.scalar(
        speed,
        SPACING,
        STEP,
        source_amplitudes=pulse,
        source_locations=sources[:, None],
        receiver_locations=receivers.expand(len(sources), -1, -1),
        accuracy=4,
        pml_width=[side, side, top, bottom],
        pml_freq=FREQUENCY,
        courant_number=2**0.5 * COURANT,  # its default would halve the step for the fastest speeds
        model_gradient_sampling_interval=every,
    )[-1]
    return records[..., 1 :: PROBLEM.every].mT  # it reads before a step, and we read after it


def summary(errors: Array) -> list[str]:
    return [f"{figure(100 * each)}%" for each in (errors.mean(), errors.max())]


def accuracy() -> None:
    latent = latents(PROBLEM, 32)
    default, rows = PROBLEM.observe(latent), []
    rows.append(["`sponge=120`", *summary(distances(default, SPONGE.observe(latent)))])
    rows.append(["single precision", *summary(distances(default, SINGLE.observe(latent)))])
    # The same speeds, interpolated, so that only the solver changes.
    fields, grid = PROBLEM.target(latent[:8], NODES), PROBLEM.mesh_grid(NODES)
    sources, _, receivers = PROBLEM.sensor_grid().axes
    is_apart = (sources.points[:, None] != receivers.points)[:, None]  # at a source, the exact p is infinite
    for factor in 2, 4:
        fine = Seismic(resolution=factor * (NODES - 1) + 1)
        records = fine.forward(grid.resample(fields, fine.mesh_grid(fine.resolution)))
        rows.append(
            [
                f"a grid {factor} times as fine",
                *summary(distances(is_apart * default[:8], is_apart * records)),
            ]
        )
    table("The distance of seismic from other solvers", ["From", "Mean", "Largest"], rows)


def speed() -> None:
    torch.set_num_threads(1)
    fields = PROBLEM.target(latents(PROBLEM, 8), NODES)
    expected = SPONGE.forward(fields)
    ours = distances(PROBLEM.forward(fields), expected).mean()

    def error(layer: Layer) -> float:
        records = [deepwave_records(torch.tensor(each).float(), layer).numpy() for each in fields]
        return distances(np.array(records), expected).mean()

    def with_gradient(solve: functools.partial[torch.Tensor], field: torch.Tensor) -> None:
        solve(field.clone().requires_grad_()).square().sum().backward()

    # Deepwave gets its thinnest layer that is about as near to the sponge as ours.
    layers = (5, 6, 4), (6, 8, 4), (6, 8, 5), (7, 8, 6), (8, 10, 6)
    layer = next(each for each in layers if error(each) < 1.2 * ours)
    routes = {"ours": (functools.partial(PROBLEM.forward), fields[:1], ours)}
    routes["ours, single precision"] = functools.partial(SINGLE.forward), fields[:1].astype("f4"), ours
    for name, field, every in (
        ("double precision", fields[0], 1),
        ("single precision", fields[0].astype("f4"), 1),
        ("single precision, with an approximate gradient from every 8th step", fields[0].astype("f4"), 8),
    ):
        solve = functools.partial(deepwave_records, layer=layer, every=every)
        routes[f"Deepwave, a layer of {layer}, {name}"] = solve, field, error(layer)
    works = []
    for solve, field, _ in routes.values():
        works += [
            functools.partial(solve, torch.tensor(field)),
            functools.partial(with_gradient, solve, torch.tensor(field)),
        ]
    times = np.reshape(side_by_side(works, 5), (-1, 2))
    rows = [
        [name, f"{figure(100 * route[2])}%", *map(figure, 1e3 * pair)]
        for (name, route), pair in zip(routes.items(), times, strict=True)
    ]
    table("One sample of seismic", ["Route", "From the sponge", "Forward, ms", "With the gradient, ms"], rows)
    cases = [SPONGE, dataclasses.replace(SPONGE, precision="single"), Seismic(resolution=139)]
    cost_table("The acoustic solver on other settings", cases, samples=2)
