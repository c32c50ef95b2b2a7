import ast
import subprocess
import sys

import pytest

# Each layer may import itself, the shared modules at the top of the package, and these.
ALLOWED = {
    "solvers": set(),
    "problems": {"solvers"},
    "data": {"problems"},
    "models": {"data", "problems"},
    "bench": {"models", "data", "problems"},
    "report": {"bench", "models", "data", "problems"},
    "cli": {"report", "bench", "data"},
    "api": {"report", "bench", "data"},
    "__main__": {"cli"},
}


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def modules(root):
    package = root / "pdebench_c2b"
    return {
        path.relative_to(package).with_suffix(""): ast.parse(path.read_bytes())
        for path in package.rglob("*.py")
    }


def test_imports_run_one_way(modules):
    assert len(modules) > 50
    for path, tree in modules.items():
        used = {name.split(".")[1] for name in imports(ast.walk(tree)) if name.startswith("pdebench_c2b.")}
        assert used & ALLOWED.keys() <= {path.parts[0], *ALLOWED.get(path.parts[0], ())}, path


def test_numba_and_torch_stay_in_their_layers(modules):
    for path, tree in modules.items():
        if path.parts[0] != "solvers":
            assert not any(name.startswith("numba") for name in imports(ast.walk(tree))), path
        if path.parts[0] != "models" and path.name != "pairs":  # `pairs` is loaded by `to_torch` alone
            assert not any(name.startswith("torch") for name in imports(tree.body)), path


def test_a_kept_c2bnet_is_finetuned_and_applied_without_torch(stocked, bench):
    bench("train --model c2bnet(steps=5) --problem elliptic --out coarse.safetensors")
    script = """
import sys
from pdebench_c2b.cli import cli
for line in (
    "finetune coarse.safetensors --problem elliptic --mesh 20 --out fine.safetensors",
    "predict fine.safetensors datasets/elliptic-mesh20.h5 --out fine.npy",
    "run --problem elliptic --model c2bnet(steps=5) --sizes 8 --seeds 2 --workers 2",
):
    cli(line.split(), standalone_mode=False)
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_light_commands_import_neither_torch_nor_numba(stocked):
    script = """
import sys
from pdebench_c2b.cli import cli
cli(["--help"], standalone_mode=False)
cli(["run", "--help"], standalone_mode=False)
assert "numpy" not in sys.modules
import pdebench_c2b
pdebench_c2b.load("datasets/heat-mesh64.h5").to_xarray()
run = "run --problem heat --model ridge --sizes 8 --workers 1"
for line in "list", "info datasets/heat-mesh64.h5", run, "leaderboard":
    cli(line.split(), standalone_mode=False)
assert not {"torch", "numba"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
