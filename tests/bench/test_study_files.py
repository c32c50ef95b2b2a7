import pytest

STUDY = """problems = ["elliptic"]
sizes = [8, 16]
seeds = 2

[[sweep]]
models = ["mean", { name = "c2bnet", steps = 2, d_low = 3 }]

[[sweep]]
models = ["mine.py:Mine"]
noise = [0.01]
"""
MODEL = "from pdebench_c2b.models.classical.linear import Ridge\nclass Mine(Ridge): ..."


@pytest.mark.parametrize(
    "saved",
    [
        STUDY,
        "\ufeff" + STUDY.replace("\n", "\r\n\r\n"),
        STUDY.replace("problems", "Problem")
        .replace("elliptic", "Elliptic")
        .replace("d_low", "D-Low")
        .replace("name", "Name"),
    ],
    ids=["clean", "windows", "letter case"],
)
def test_a_study_file_describes_the_whole_sweep(stocked, bench, saved):
    folder = stocked / "l'été 2026"
    folder.mkdir()
    (folder / "mine.py").write_text(MODEL)
    (folder / "study.toml").write_bytes(saved.encode())
    frame = bench.frame(f'run --config "{folder}/study.toml" --sizes 8')
    assert set(zip(frame.model, frame.noise, frame.n, frame.seeds, strict=True)) == {
        ("mean", 0, 8, 2),
        ("c2bnet(d_low=3,steps=2)", 0, 8, 2),
        ("Mine", 0.01, 8, 2),
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed = 3", "no key 'seed'"),
        (b"noise = 0,01", "line 1"),
        (b"noise = [0,01]", "line 1"),
        (b"sizes = '36, 108'", "whole number"),
        (b"seeds = 2.5", "whole number"),
        (b"noise = nan", "fraction"),
        (b"settings = 3", "table"),
        (b"sweep = 3", "[[sweep]]"),
        (b"models = [3]", "name or a class"),
        (b"models = [{ steps = 3 }]", "needs a name"),
        (b"models = []", "empty"),
        (b"datasets = [3]", "path"),
        (b"model = 'mean'\nmodels = ['ridge']", "twice"),
        ("seeds = 2".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_faulty_study_file_is_refused(empty, bench, content, message):
    (empty / "study.toml").write_bytes(content)
    bench.refuses("run --config study.toml", message)
