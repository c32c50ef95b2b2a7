import csv
import inspect
import io
import itertools
from dataclasses import replace

import click
import numpy as np
import pytest
from click.testing import CliRunner

import pdebench_c2b as c2b
from pdebench_c2b.cli import cli
from pdebench_c2b.data.file import dataset_writer

RUN = "run --problem heat --model mean --seeds 1"
FREE_TEXT = "out", "name", "data_dir", "results_dir", "observation_axes", "target_axes"
TOLERATED = {
    ("fill_value", "-1"),
    ("fill_value", "nan"),
    ("fill_value", "1e999"),
    ("fill_value", "9" * 30),
    ("sample_axis", "-1"),
    ("target_sample_axis", "-1"),
}
BASES = {
    "generate": "heat --train 4 --test 2 --workers 1",
    "run": "--problem heat --model mean --seeds 1 --sizes 4 --workers 1",
    "transfer": "--problem heat --to-mesh 127 --model mean --seeds 1 --sizes 4 --workers 1",
    "leaderboard": "",
    "train": "--model mean --problem heat --out new.safetensors --force --workers 1",
    "finetune": "model.safetensors --problem heat --mesh 127 --out new.safetensors --force --workers 1",
    "predict": "model.safetensors datasets/heat-mesh64.h5 --out new.npy --force",
    "verify": "datasets/heat-mesh64.h5",
    "import": "datasets/heat-mesh64.h5 --observation observation --target target --out new.h5 --force",
}


@pytest.fixture
def furnished(stocked, bench, monkeypatch):
    monkeypatch.setattr(
        "pdebench_c2b.api.plot_leaderboard", lambda *_: None
    )  # most of the time of a tiny run
    bench(f"{RUN} --sizes 4")
    bench("train --model c2bnet(steps=5) --problem heat --out model.safetensors")


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        ("generate rtee", ["Unknown problem", "did you mean rte"]),
        ("run --model c2bent", ["Unknown model", "did you mean c2bnet"]),
        ("generate rte --mesh 0", ["mesh", "from 1 to 4,096"]),
        ("generate heat --mesh 1", ["from 2"]),
        ("generate heat --train 0 --test 0", ["number of samples"]),
        ("generate heat --set sensor=3", ["no setting 'sensor'", "sensors"]),
        ("generate heat --set time=-1", ["time"]),
        ("generate heat --set time=inf", ["time"]),
        ("generate heat --set time", ["KEY=VALUE"]),
        ("generate heat --set time=1 --set TIME=2", ["twice"]),
        ("generate elliptic --set offset=1", ["offset"]),
        ("generate heat rte --set epsilon=2", ["heat has no setting"]),
        (f"{RUN} --sizes 49", ["n = 49", "48 training samples", "--train 49"]),
        ("run --problem darcy --sizes 1025", ["n = 1025", "1024 training samples"]),
        (f"{RUN} --noise nan", ["noise"]),
        (f"{RUN} --model c2bnet(depth=0)", ["depth"]),
        (f"{RUN} --model ridge(alpha=1)", ["has no setting"]),
        ("run --dataset datasets", ["folder"]),
        ("run --dataset datasets/heat-mesh64.h5 --mesh 10", ["fixes its own mesh"]),
        ("transfer --problem heat --to-mesh 64", ["same"]),
        ("transfer --problem heat --to-mesh 127 --region 0:1,0:1", ["give 1"]),
        ("transfer --problem heat", ["--to-mesh"]),
        ("train --problem heat --out datasets", ["folder"]),
        ("leaderboard", ["no results", "c2b-bench run"]),
        ("info nothing.h5", ["no file"]),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(stocked, bench, line, phrases):
    before = sorted(stocked.rglob("*"))
    bench.refuses(line, *phrases)
    assert sorted(stocked.rglob("*")) == before


@pytest.mark.parametrize("option", ["--noise 0,01", "--noise 0,5", "--sizes 1,024"])
def test_a_decimal_comma_is_not_read_as_a_list(stocked, bench, option):
    bench.refuses(f"{RUN} {option}", "ambiguous", code=2)


@pytest.mark.parametrize(
    "option",
    [
        "--sizes '36, 8' --noise '0, 0.01'",
        "--SIZES '8 36' --noise 0,1%",
        "--sizes 8 --sizes 36,8, --noise 0,1e-2",
    ],
)
def test_lists_as_people_type_them(stocked, bench, option):
    frame = bench.frame(f"{RUN} {option}")
    assert set(zip(frame.n, frame.noise, strict=True)) == set(itertools.product([8, 36], [0, 0.01]))


@pytest.mark.parametrize("command", BASES)
def test_every_option_takes_any_value_without_a_traceback(furnished, command):
    options = [
        each for each in cli.commands[command].params if isinstance(each, click.Option) and not each.is_flag
    ]
    options.sort(key=lambda option: option.name in FREE_TEXT)  # last, as their values become files
    for option, value in itertools.product(options, ["0", "-1", "nan", "1e999", "9" * 30, "two", ""]):
        if option.name != "scheduler":  # any word is a host name
            result = CliRunner().invoke(
                cli, [command, *BASES[command].split(), option.opts[0], value], catch_exceptions=False
            )
            if result.exit_code:
                assert result.stderr.splitlines()[-1].startswith("Error: "), (option, value)
            else:
                assert value in ("0", "") or option.name in FREE_TEXT or (option.name, value) in TOLERATED, (
                    option,
                    value,
                )


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (c2b.generate, {"problem": "heat", "train": 4, "test": 2, "workers": 1}),
        (
            c2b.run,
            {
                "models": "mean",
                "problems": "heat",
                "sizes": 4,
                "seeds": 1,
                "workers": 1,
                "noise": 0,
                "label_noise": 0,
            },
        ),
        (
            c2b.run,
            {
                "models": "mean",
                "problems": "heat",
                "sizes": 4,
                "recipe": "plain",
                "settings": {},
                "data_seed": 0,
                "train": 4,
                "device": "cpu",
                "workers": 1,
            },
        ),
        (
            c2b.transfer,
            {"problem": "heat", "to_mesh": 127, "models": "mean", "sizes": 4, "seeds": 1, "workers": 1},
        ),
        (c2b.leaderboard, {}),
        (c2b.load, {"path": "datasets/heat-mesh64.h5"}),
        (c2b.train, {"model": "mean", "dataset": "datasets/heat-mesh64.h5"}),
        (c2b.finetune, {"checkpoint": "model.safetensors", "dataset": "datasets/heat-mesh127.h5"}),
        (c2b.predict, {"checkpoint": "model.safetensors", "observations": np.ones((2, 64))}),
    ],
)
def test_every_api_argument_refuses_nonsense_clearly(furnished, function, arguments):
    parameters = inspect.signature(function).parameters.values()
    named = [
        each.name
        for each in parameters
        if each.kind != each.VAR_KEYWORD and not isinstance(each.default, bool)
    ]
    for name, value in itertools.product({*named, *arguments}, [-1, float("nan"), 10**30, object(), [[-1]]]):
        with pytest.raises(c2b.BenchError):
            function(**arguments | {name: value})


def test_one_or_two_samples_give_a_right_answer(stocked, bench, brief_training):
    frame = bench.frame("run --problem elliptic --sizes 1,2 --seeds 2")
    assert frame.model.nunique() == 6
    single = frame.query("n == 1")
    np.testing.assert_allclose(single.error, single.mean_error, rtol=1e-3)
    assert (frame.error < 1.5 * frame.mean_error).all()


def test_a_name_from_a_file_stays_text(empty, bench):
    name = "=1+1|<b>$\\input{x}_%\x1b[2J/../../up"
    rng = np.random.default_rng(0)
    c2b.import_dataset(
        {"u": rng.random((9, 3)), "k": rng.random((9, 4))}, observation="u", target="k", test=2, out="x.h5"
    )
    data = c2b.load("x.h5")
    with dataset_writer(
        empty / "named.h5", replace(data.layout, provenance=replace(data.provenance, problem=name))
    ) as append:
        append(data.arrays)
    outputs = {
        "run": bench("run --dataset named.h5 --model mean --seeds 2").output,
        "info": bench("info named.h5").output,
    }
    outputs |= {
        form: bench(f"leaderboard --format {form}").stdout for form in ("csv", "markdown", "latex", "json")
    }
    assert not any("\x1b" in text for text in outputs.values())
    assert next(csv.DictReader(io.StringIO(outputs["csv"])))["problem"].startswith("'=1+1")
    assert r"=1+1\|\<b\>\$\\input{x}\_%" in outputs["markdown"]
    assert r"\textless{}b\textgreater{}\$\textbackslash{}input\{x\}\_\%" in outputs["latex"]
    assert {path.name for path in empty.iterdir()} == {"x.h5", "named.h5", "results"}
