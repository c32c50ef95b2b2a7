import ast
import graphlib
import subprocess
import sys

import pytest

# A layer may import itself and those before it.
LAYERS = [
    "core",
    "runtime",
    "solvers",
    "problems",
    "data",
    "models",
    "results",
    "bench",
    "report",
    "paper",
    "ktc",
    "api",
    "cli",
    "__main__",
]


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
    assert {path.parts[0] for path in modules} == {*LAYERS, "__init__"}
    for path, tree in modules.items():
        used = {name.split(".")[1] for name in imports(ast.walk(tree)) if name.startswith("pdebench_c2b.")}
        assert all(LAYERS.index(layer) <= LAYERS.index(path.parts[0]) for layer in used), path


def test_no_modules_import_each_other(modules):
    trees = {
        ".".join(["pdebench_c2b", *path.parts]).removesuffix(".__init__"): tree
        for path, tree in modules.items()
    }
    graph = {
        module: {name if name in trees else name.rpartition(".")[0] for name in imports(ast.walk(tree))}
        & trees.keys()
        for module, tree in trees.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # raises on a cycle
    assert order.index("pdebench_c2b.data.layout") < order.index("pdebench_c2b.data.dataset")


def test_a_report_runs_no_study(modules):
    for path, tree in modules.items():
        if path.parts[0] == "report":
            assert not any(name.startswith("pdebench_c2b.bench.run") for name in imports(ast.walk(tree))), (
                path
            )


def test_every_public_name_says_what_it_is(modules):
    undocumented = [
        f"{path}:{node.name}"
        for path, tree in modules.items()
        for node in tree.body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
        and node.name[0] != "_"
        and not ast.get_docstring(node)
    ]
    assert not undocumented


def test_numba_and_torch_stay_in_their_layers(modules):
    for path, tree in modules.items():
        if path.parts[0] != "solvers":
            assert not any(name.startswith("numba") for name in imports(ast.walk(tree))), path
        if path.parts[0] not in ("models", "ktc") and path.name not in (
            "pairs",
            "autograd",
        ):  # loaded for torch's users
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


def test_light_commands_import_neither_torch_nor_numba(stocked, bench):
    bench("run --problem heat --model mean --sizes 8 --seeds 1")  # the first run solves, for the floor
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
