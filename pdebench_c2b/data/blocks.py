"""The unit of generation: a run of samples, solved once and evaluated on every mesh."""

from dataclasses import dataclass

import numpy as np

from pdebench_c2b.data.recipe import Recipe
from pdebench_c2b.errors import blamed_on
from pdebench_c2b.grid import Array
from pdebench_c2b.problems.base import checked_values
from pdebench_c2b.threads import one_thread


@dataclass(frozen=True)
class Block:
    recipe: Recipe
    meshes: tuple[int, ...]
    split: int
    indices: range
    known: Array | None
    """The observations of the first samples, where an earlier run solved them."""


@dataclass(frozen=True)
class Samples:
    latent: Array
    observation: Array
    targets: list[Array]


def solve_block(block: Block) -> Samples:
    problem, name = block.recipe.problem, block.recipe.name
    sensors = problem.sensor_grid().shape
    known = np.empty((0, *sensors)) if block.known is None else block.known.reshape(-1, *sensors)
    with one_thread(), blamed_on(f"The problem {name}"):
        latent = block.recipe.latents(block.split, block.indices)
        checked_values(latent, (len(block.indices), len(problem.latent_names)), f"{name}.draw")
        unsolved = latent[len(known) :]
        solved = problem.observe(unsolved.copy()) if len(unsolved) else known[:0]
        solved = checked_values(solved, (len(unsolved), *sensors), f"{name}.observe")
        targets = [
            checked_values(
                problem.target(latent.copy(), mesh),
                (len(latent), *problem.mesh_grid(mesh).shape),
                f"{name}.target",
            )
            for mesh in block.meshes
        ]
    return Samples(latent, np.concatenate([known, solved]), targets)
