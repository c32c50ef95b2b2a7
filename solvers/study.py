"""What the studies share: errors against finer grids, timings beside peers, and Markdown tables."""

import contextlib
import dataclasses
import functools
import io
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

import pdebench_c2b
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.settings import changed_settings
from pdebench_c2b.problems import Problem

Solve = Callable[[Array], Array]
"""From a field, or a batch of them, to its solution."""

ROUNDS = 9
TOLERANCE = 1e-8
"""The relative residual at which our iterative solvers stop, and so the peers too."""


class Peer(NamedTuple):
    """Another route from a batch of fields to the same result. Its set-up for the grid is not timed.

    It is timed on `samples` fields, and its relative distance from our result must be below `agreement`.
    """

    name: str
    solve: Solve
    samples: int = 2
    agreement: float = 1e-6


def convergence(problem: Problem, ladder: Sequence[Mapping[str, Any]], samples: int = 16) -> None:
    """Print the error of the observations under each of the settings in `ladder`, against those of the last."""
    latent = latents(problem, samples)
    *rungs, finest = (dataclasses.replace(problem, **settings) for settings in ladder)
    reference = finest.observe(latent)
    errors = [distances(rung.observe(latent), reference) for rung in rungs]
    rows = []
    for k, (rung, error) in enumerate(zip(rungs, errors, strict=True)):
        refinement = np.log(rung.resolution / rungs[k - 1].resolution)
        order = f"{np.log(errors[k - 1].mean() / error.mean()) / refinement:.2f}" if refinement > 0 else ""
        name = label(rung) + (" (default)" if not changed_settings(rung) else "")
        rows.append([name, f"{figure(100 * error.mean())}%", f"{figure(100 * error.max())}%", order])
    title = f"Convergence of {samples} observations to those of {label(finest)}"
    table(title, ["Settings", "Mean error", "Largest error", "Order"], rows)


def race(problem: Problem, samples: int, ours: Solve, peers: Iterable[Peer]) -> None:
    """Print the time of `generate` on `samples` and of our bare solver, beside `peers` that must agree with it."""
    fields = problem.target(latents(problem, min(samples, 128)), problem.resolution)
    expected, peers = ours(fields), list(peers)
    works = [functools.partial(generate, problem, train) for train in (8, 8 + samples)]
    works += [
        functools.partial(ours, fields),
        *(functools.partial(each.solve, fields[: each.samples]) for each in peers),
    ]
    few, many, alone, *others = side_by_side(works)
    # The cost of each further sample: drawing, solving, the target and writing.
    total, alone = (many - few) / samples, alone / len(fields)
    rows = [["`generate`, end to end", figure(1e3 * total), "", "", ""]]
    rows.append(["Our solver alone", figure(1e3 * alone), "", "", ""])
    for peer, elapsed in zip(peers, others, strict=True):
        batch = fields[: peer.samples]
        gap = distances(peer.solve(batch), expected[: len(batch)]).max()
        assert gap < peer.agreement, f"{peer.name} differs from our solver by {gap:.1e}"
        theirs = elapsed / len(batch)
        rows.append([peer.name, *map(figure, (1e3 * theirs, theirs / total, theirs / alone)), f"{gap:.0e}"])
    header = ["Route", "ms a sample", "÷ `generate`", "÷ our solver", "Differs by"]
    table(f"Speed of {label(problem)}", header, rows)
    one_pass = stencil_pass(fields[0].size)
    print(f"A solve costs {alone / one_pass:,.0f} five-point passes of {figure(1e6 * one_pass)} µs.\n")


def cost_table(title: str, cases: Iterable[Problem], samples: int = 16) -> None:
    """Print the time of `observe` for each of `cases`, in a batch of `samples` and for one alone."""
    rows = []
    for problem in cases:
        latent, points = latents(problem, samples), problem.mesh_grid(problem.resolution).size
        single = seconds(functools.partial(problem.observe, latent[:1]), 2)
        each = seconds(functools.partial(problem.observe, latent), 2) / samples
        rows.append([label(problem), *map(figure, (1e3 * each, 1e9 * each / points, 1e3 * single))])
    table(title, ["Settings", "ms a sample", "ns a grid point", "ms for one alone"], rows)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table under a heading."""
    lines = [header, ["---"] * len(header), *rows]
    body = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    print(f"### {title}\n\n{body}\n", flush=True)


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def label(problem: Problem) -> str:
    """The problem's name, with the settings that are not its defaults."""
    return " ".join([problem.name, *(f"{key}={value}" for key, value in changed_settings(problem).items())])


def latents(problem: Problem, count: int) -> Array:
    """The same draws on every call: (count, latents)."""
    rng = np.random.default_rng(1)
    return np.array([problem.draw(rng) for _ in range(count)])


def distances(values: Array, reference: Array) -> Array:
    """Each sample's relative L2 distance."""
    difference, reference = (values - reference).reshape(len(values), -1), reference.reshape(len(values), -1)
    return np.linalg.norm(difference, axis=1) / np.linalg.norm(reference, axis=1)


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The best of several runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def side_by_side(works: Sequence[Callable[[], object]], rounds: int = ROUNDS) -> list[float]:
    """The best time of each. They take turns, so that a busy spell of the machine slows them alike."""
    return np.min([[seconds(work, 1) for work in works] for _ in range(rounds)], axis=0).tolist()


def generate(problem: Problem, train: int) -> None:
    """Write a dataset of `train` + 8 samples in this process, and throw it away."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        settings = changed_settings(problem)
        pdebench_c2b.generate(
            problem.name, train=train, test=8, settings=settings, data_dir=folder, workers=1
        )


@numba.njit
def _five_points(u: Array, out: Array, passes: int) -> None:
    for _ in range(passes):
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, out = out, u


@functools.cache
def stencil_pass(points: int) -> float:
    """Seconds for one compiled five-point pass, with constant coefficients, over so many points."""
    u, out = np.ones((2, *[round(points**0.5) + 2] * 2))
    passes = 10**7 // points + 1
    return seconds(lambda: _five_points(u, out, passes)) / passes


def one_by_one(solve: Solve) -> Solve:
    """A solver of batches, from one of single fields."""
    return lambda fields: np.array([solve(field) for field in fields])
