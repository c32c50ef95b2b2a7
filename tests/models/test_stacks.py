"""Seeds that train together. A stack computes the same on any device, so these run on the CPU."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import pdebench_c2b as c2b
from pdebench_c2b.bench.protocol import training_set
from pdebench_c2b.models.c2bnet import C2BNet
from pdebench_c2b.models.deeponet import DeepONet
from pdebench_c2b.models.networks import neural, stack
from pdebench_c2b.models.networks.basis_network import BasisNetwork
from pdebench_c2b.models.networks.budget import Schedule
from pdebench_c2b.models.networks.descent import Descent
from pdebench_c2b.models.networks.perceptron import Perceptron, dense_network
from pdebench_c2b.models.pcanet import PCANet


def descent(seed, schedule, columns=3, **options):
    """The layers are nearly square, as SOAP's basis of a wider null space would be a matter of rounding."""
    inputs = np.random.default_rng(seed).standard_normal((40, columns))
    targets = np.sin(inputs[:, :3] + inputs[:, -1:])
    return Descent(lambda: dense_network([columns, 3, 3], "gelu"), inputs, targets, schedule, seed, **options)


def outputs(descents):
    networks = stack.descend(descents, "cpu")
    return [Perceptron.of(net, "gelu")(each.inputs) for net, each in zip(networks, descents, strict=True)]


@pytest.fixture
def in_float64(monkeypatch):
    """SOAP's first step magnifies float32's rounding to the size of a real difference."""
    monkeypatch.setattr(stack, "tensor", lambda values, device: torch.tensor(values))
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("batch", [64, 16])
@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("options", [{}, {"jitter": 0.3}, {"weights": np.array([1.9, 1, 0.1])}], ids=str)
def test_a_member_ends_where_it_would_alone(in_float64, batch, plain, options):
    schedule = Schedule(45, batch, rate=0.02, decay=0.5, plain=plain)
    descents = [descent(seed, schedule, 3 + (seed == 1), **options) for seed in range(4)]
    for together, each in zip(outputs(descents), descents, strict=True):
        (alone,) = outputs([each])
        assert np.abs(together - alone).max() < 1e-3 * np.abs(alone).max()


@pytest.mark.parametrize("plain", [False, True])
def test_more_members_take_no_more_calls_for_each_step(plain):
    class Counter(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.calls += 1
            return function(*args, **kwargs or {})

    def calls(members, steps):
        with Counter() as counter:
            stack.descend(
                [descent(seed, Schedule(steps, 64, 0.01, plain=plain)) for seed in range(members)], "cpu"
            )
        return counter.calls

    assert calls(16, 40) - calls(16, 20) == calls(2, 40) - calls(2, 20) > 20


@pytest.mark.parametrize("cls", [C2BNet, PCANet, DeepONet])
@pytest.mark.parametrize("recipe", ["tuned", "plain"])
def test_stacked_models_are_those_of_single_fits(small, cls, recipe):
    data, seeds = small("elliptic-mesh10"), [0, 1, 2]
    trains = [training_set(data, 40, seed, noise=0.01, label_noise=0) for seed in seeds]
    models = cls(recipe, steps=30).fit_stacked(trains, seeds)
    together = np.array([model.predict(data.test.observation) for model in models])
    singles = [cls(recipe, steps=30).fit(train, seed) for train, seed in zip(trains, seeds, strict=True)]
    alone = np.array([model.predict(data.test.observation) for model in singles])
    assert [model.choice for model in models] == [model.choice for model in singles]
    distances = np.linalg.norm((together[:, None] - alone).reshape(3, 3, -1), axis=2)
    assert (distances.diagonal() < 0.5 * distances[~np.eye(3, dtype=bool)].min()).all()


@pytest.fixture
def stacks(monkeypatch):
    """Has sweeps stack their seeds as if there were a GPU, and lists the size of each stack."""
    sizes, descend = [], stack.descend

    def counted(descents, device):
        sizes.append(len(descents))
        return descend(descents, device)

    monkeypatch.setattr(BasisNetwork, "gains_from_stacking", lambda self, fits: True)
    monkeypatch.setattr(stack, "descend", counted)
    return sizes


def test_a_sweep_stacks_the_missing_fits_of_each_size(stocked, bench, request):
    line = "run --problem elliptic --model c2bnet(recipe=plain,steps=20) --sizes 16,32 --noise 0,0.01"
    singly = bench.frame(f"{line} --seeds 3 --results-dir singly")
    bench(f"{line} --seeds 1")
    sizes = request.getfixturevalue("stacks")
    stacked = bench.frame(f"{line} --seeds 3")
    assert sizes == [4, 4]
    np.testing.assert_allclose(stacked.error, singly.error, rtol=1e-3)


def test_a_transfer_stacks_its_pretraining(stocked, bench, stacks):
    frame = bench.frame(
        "transfer --problem elliptic --to-mesh 20 --model c2bnet(recipe=plain,steps=5) --sizes 16 --seeds 3"
    )
    assert stacks == [3, 3, 1, 1, 1]
    assert frame.seeds.tolist() == [3, 3, 3]
    assert frame.error.notna().all()


def test_one_failing_seed_costs_its_companions_nothing(stocked, stacks):
    class Unlucky(C2BNet):
        def _fitting(self, inputs, targets, seed):
            return super()._fitting(inputs * (np.nan if seed == 1 else 1), targets, seed)

    with pytest.raises(c2b.TrialsFailedError) as failure:
        c2b.run(Unlucky("plain", steps=3), "elliptic", sizes=16, seeds=3, workers=1)
    assert stacks == [3, 1, 1, 1]
    assert failure.value.leaderboard.failed.item() == 1


def test_a_subclass_with_its_own_fit_is_not_stacked(stocked, stacks):
    class Own(C2BNet):
        def fit(self, train, seed=0):
            return super().fit(train, seed + 100)

    c2b.run(Own("plain", steps=3), "elliptic", sizes=16, seeds=2, workers=1)
    assert stacks == [1, 1]


def test_auto_takes_a_gpu_only_for_large_steps(monkeypatch):
    monkeypatch.setattr(neural, "has_gpu", lambda: True)
    assert not C2BNet().gains_from_stacking(5)
    assert C2BNet().gains_from_stacking(32)
    assert C2BNet(width=1000).gains_from_stacking(2)
    monkeypatch.setattr(neural, "has_gpu", lambda: False)
    assert not C2BNet(width=1000).gains_from_stacking(32)


def test_a_convolutions_step_is_counted_by_its_work(small):
    model = c2b.from_torch(nn.Conv1d(10, 10, 3, padding=1))()
    model.layout = small("elliptic-mesh10").layout
    assert model._step_flops(np.zeros((7, 10, 10))) == 3 * 2 * 7 * 10 * (10 * 10 * 3)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("line", ["run --problem heat", "transfer --problem heat --to-mesh 127"])
def test_a_missing_gpu_is_refused_before_any_work(empty, bench, line):
    bench.refuses(f"{line} --model c2bnet --device cuda", "needs a GPU", "--device cpu")
    assert not list(empty.iterdir())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("model", ["c2bnet", "pcanet", "deeponet", "local-net", "refiner"])
def test_a_sweep_on_a_gpu_is_as_good_as_on_the_cpu(stocked, bench, model):
    line = f"run --problem elliptic --model {model} --sizes 48 --seeds 3 --noise 0.01"
    cpu, gpu = (bench.frame(f"{line} --device {each} --results-dir {each}") for each in ("cpu", "cuda"))
    assert gpu.error.item() == pytest.approx(cpu.error.item(), rel=0.3)
