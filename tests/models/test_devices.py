"""The choice of a device, with the GPUs mocked."""

import pytest
import torch

from pdebench_c2b.models.neural.c2bnet import C2BNet
from pdebench_c2b.runtime.pool import Pool, worker_number


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)


@pytest.mark.parametrize(
    ("wanted", "flops", "worker", "expected"),
    [
        ("cuda", 1, 0, "cuda:0"),
        ("cuda", 1, 3, "cuda:1"),
        ("auto", 1e10, 2, "cuda:0"),
        ("auto", 1e6, 1, "cpu"),
        ("cpu", 1e10, 1, "cpu"),
    ],
)
def test_workers_spread_over_the_gpus_without_tf32(two_gpus, monkeypatch, wanted, flops, worker, expected):
    monkeypatch.setenv("C2B_WORKER", str(worker))
    model = C2BNet()
    model.use_device(wanted)
    assert model._device(flops) == model.device == expected
    assert torch.backends.cudnn.allow_tf32 == (expected == "cpu")


def test_each_worker_has_its_own_number():
    assert {number for _, number in Pool(2).map(lambda _: worker_number(), range(2), 2)} == {0, 1}


def test_a_result_records_its_device(stocked, bench):
    frame = bench.frame("run --problem heat --model c2bnet(steps=1) --sizes 8 --seeds 1 --device cpu")
    assert frame.device.item() == "cpu"
