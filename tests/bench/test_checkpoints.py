import json

import numpy as np
import pytest
import safetensors.numpy
import scipy.io

import pdebench_c2b as c2b
from pdebench_c2b.bench import checkpoint

TRAIN = "train --model c2bnet(steps=20) --problem elliptic --size 24 --out model.safetensors"


def test_train_finetune_and_predict(stocked, bench, small):
    bench(TRAIN)
    bench("finetune model.safetensors --dataset datasets/elliptic-mesh20.h5 --size 24 --out fine.safetensors")
    assert "24 samples of elliptic-mesh20.h5" in bench("info fine.safetensors").stdout
    data = small("elliptic-mesh20")
    np.savetxt("sensors.csv", data.test.observation.reshape(12, -1), delimiter=",")
    for suffix, read in {
        "npy": np.load,
        "npz": lambda path: np.load(path)["prediction"],
        "mat": lambda path: scipy.io.loadmat(path)["prediction"],
        "csv": lambda path: np.loadtxt(path, delimiter=",").reshape(12, 20, 20),
    }.items():
        bench(f"predict fine.safetensors sensors.csv --out predicted.{suffix}")
        assert np.array_equal(
            read(f"predicted.{suffix}"), c2b.predict("fine.safetensors", data.test.observation)
        )
    errors = np.linalg.norm(np.load("predicted.npy") - data.test.target, axis=(1, 2)) / np.linalg.norm(
        data.test.target, axis=(1, 2)
    )
    frame = bench.frame(
        "transfer --problem elliptic --to-mesh 20 --model c2bnet(steps=20) --sizes 24 --seeds 1"
    )
    assert frame.set_index("model").error["c2bnet+finetune(steps=20)"] == pytest.approx(errors.mean())


def test_observations_on_the_wrong_sensors_are_refused(stocked, bench, small):
    bench(TRAIN)
    bench.refuses("predict model.safetensors datasets/heat-mesh64.h5 --out p.npy", "sensor_x 64")
    data = small("elliptic-mesh10")
    arrays = {"u": data.observation, "k": data.target, "x": np.linspace(0, 1, 10)}
    c2b.import_dataset(
        arrays, observation="u", target="k", observation_coordinates=["x", "x"], out="moved.h5"
    )
    bench.refuses("predict model.safetensors moved.h5 --out p.npy", "other positions")
    with pytest.raises(c2b.BenchError, match="trained on"):
        c2b.predict("model.safetensors", np.ones((3, 20, 5)))
    assert not (stocked / "p.npy").exists()


def test_a_checkpoint_is_replaced_only_by_force(stocked, bench):
    bench(TRAIN)
    content = (stocked / "model.safetensors").read_bytes()
    bench(TRAIN)
    bench.refuses(f"{TRAIN} --seed 1", "--force")
    bench(f"{TRAIN} --force")
    assert (stocked / "model.safetensors").read_bytes() == content
    bench(f"{TRAIN} --seed 1 --force")
    assert (stocked / "model.safetensors").read_bytes() != content


def test_a_model_without_a_basis_cannot_be_finetuned(stocked, bench):
    bench("train --model ridge --problem heat --out ridge.safetensors")
    bench.refuses("finetune ridge.safetensors --problem heat --mesh 127 --out fine.safetensors", "use c2bnet")


@pytest.mark.parametrize(
    ("model", "version", "message"), [("mine.py:Mine", 1, "this release lacks"), ("mean", 3, "newer")]
)
def test_a_checkpoint_names_no_code_and_no_later_format(stocked, model, version, message):
    (stocked / "mine.py").write_text("open('ran', 'w')")
    c2b.train("mean", "datasets/heat-mesh64.h5", out="model.safetensors")
    with safetensors.safe_open("model.safetensors", "numpy") as file:
        header = json.dumps(
            json.loads(json.loads(file.metadata()["pdebench_c2b"])["header"]) | {"model": model}
        )
    arrays = safetensors.numpy.load_file("model.safetensors")
    metadata = {"format_version": version, "header": header, "checksum": checkpoint._checksum(header, arrays)}
    safetensors.numpy.save_file(arrays, "model.safetensors", {"pdebench_c2b": json.dumps(metadata)})
    with pytest.raises(c2b.BenchError, match=message):
        c2b.load_checkpoint("model.safetensors")
    assert not (stocked / "ran").exists()
