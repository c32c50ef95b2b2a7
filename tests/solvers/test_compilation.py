import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import pdebench_c2b
from pdebench_c2b.solvers.kernels.simd import LANES, lanes

SOLVE = """
from pdebench_c2b.solvers import heat
assert 0 < heat.solve_heat([0, 1, 0], 0.1)[1] < 1
print(sum(heat._march.compiled(1).stats.cache_hits.values()))
"""


def arithmetic(first, second, result):
    a, b, out = lanes(first), lanes(second), lanes(result)
    for i in range(len(first)):
        out[i] = (a[i] * b[i] - 2) / (3.5 + b[i])
        out[i] += 0.5 * a[i]


@pytest.mark.parametrize(
    "dtypes",
    [("f8", "f8", "f8"), ("c16", "c16", "c16"), ("f4", "f4", "f8"), ("f8", "f4", "f4")],
    ids="-".join,
)
def test_vector_arithmetic_matches_numpy(dtypes):
    parts = np.random.default_rng(0).random((3, 2, 5, LANES))
    a, b, out = (
        (x + 1j * y if kind == "c16" else x).astype(kind) for (x, y), kind in zip(parts, dtypes, strict=True)
    )
    compiled = numba.njit(arithmetic)
    compiled(a, b, out)
    np.testing.assert_allclose(out, (a * b - 2) / (3.5 + b) + 0.5 * a, atol=1e-6 if "f4" in dtypes else 1e-15)
    assert "fdiv" in (code := compiled.inspect_llvm(compiled.signatures[0]))
    assert all(" x " in line for line in code.splitlines() if "= fdiv" in line)


@pytest.fixture
def installation(tmp_path):
    """A fresh copy of the package, and a function that solves with it and counts its cache hits."""
    package = tmp_path / "pdebench_c2b"
    shutil.copytree(Path(pdebench_c2b.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "file").touch()
    nowhere = str(tmp_path / "file" / "home")  # no folder can be made below a file, even by root
    environment = os.environ | {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": ""}

    def cache_hits():
        return int(subprocess.check_output([sys.executable, "-c", SOLVE], cwd=tmp_path, env=environment))

    return package / "solvers", cache_hits


def test_kernels_are_cached_until_a_shared_file_changes(installation):
    solvers, cache_hits = installation
    assert [cache_hits(), cache_hits()] == [0, 1]
    for name in "simd.py", "jit.py":
        with (solvers / "kernels" / name).open("a") as source:
            source.write("# changed\n")
        assert cache_hits() == 0


def test_kernels_use_nothing_whose_change_the_cache_would_miss():
    def names(nodes):
        return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}

    used, unwatched = set(), set()
    for path in (Path(pdebench_c2b.__file__).parent / "solvers").rglob("*.py"):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ImportFrom) and ".kernels" not in node.module:
                unwatched |= {(path.name, alias.asname or alias.name) for alias in node.names}
            if isinstance(node, ast.FunctionDef) and names(node.decorator_list) & {"kernel", "inlined"}:
                used |= {(path.name, name) for name in names(node.body)}
    assert ("heat.py", "GAMMA") in used
    assert ("impedance.py", "conductances") in unwatched
    assert not used & unwatched


def test_solves_with_no_writable_cache_folder(installation):
    solvers, cache_hits = installation
    for folder in solvers, solvers / "kernels":
        (folder / "__pycache__").touch()
    cache_hits()
    assert not list(solvers.parents[1].rglob("*.nbi"))
