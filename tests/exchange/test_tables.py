import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pdebench_c2b import BenchError
from pdebench_c2b.data.importing import read_observations

VALUES = [[1.5, -2, 0.003], [4, 0.25, -6.5]]


@pytest.fixture
def read(new_folder):
    def read(text, **options):
        path = new_folder() / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_observations(path, **options)[0].tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,3e-3\n4,.25,-6.5",
        "\ufeff1.5,-2,0.003\r\n4,0.25,-6.5\r\n",
        "1.5,-2,0.003\r4,0.25,-6.5\r",
        "1,5;-2;3,0E-03\n4;0,25;-6,5\n",
        "sep=;\na;b;c\n1,5;-2;0,003\n;;\n4;0,25;-6,5\n",
        '"1,5","-2","0,003"\n"4","0,25","-6,5"\n',
        "1.5\t−2\t0.003\n\n4\t0.25\t−6.5\n",
        "# a b c\n  1.5  -2   0.003\n  4    0.25 -6.5\n",
        "Run 3; measured, 2 May,,\nSamples,2\n\nu 1,u 2,u 3\n1.5, -2, 0.003,\n4, 0.25, -6.5,\n",
        "température,b,c\n1.5,-2,0.003\n4,0.25,-6.5\n".encode("cp1252"),
        ",,,\n,a,b,c\n,1.5,-2,0.003\n,4,0.25,-6.5\n",
        "0,1,2\n1.5,-2,0.003\n4,0.25,-6.5\n",
        "My data\n0,1,2\n1.5,-2,0.003\n4,0.25,-6.5\n",
        ",0,1,2\n17,1.5,-2,0.003\n3,4,0.25,-6.5\n",
        "sample,0,1,2\n17,1.5,-2,0.003\n3,4,0.25,-6.5\n",
        '"","V1","V2","V3"\n"1",1.5,-2,0.003\n"2",4,0.25,-6.5\n',
        "a,b,c,note\n1.5,-2,0.003,checked\n4,0.25,-6.5,\n",
        "Sample data from the lab\n1.5 -2 0.003\n4 0.25 -6.5\n",
        "first,1.5,-2,0.003\nsecond,4,0.25,-6.5\n",
    ],
)
def test_the_clean_result(read, text):
    assert read(text) == VALUES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,oops,3\n4,0.5,6\n", "line 1, column 2: 'oops'"),
        ("oops,1.5,3\n4,0.5,6\n", "line 1, column 1: 'oops'"),
        (",1.5,3\n4,0.5,6\n", "line 1, column 1: the cell is empty"),
        ("NA,NA,NA\n4,0.5,6\n", "line 1, column 1: 'NA'"),
        ("#N/A,#N/A\n4,0.5\n", "line 1, column 1: '#N/A'"),
        ("1.5,2\n4,0.5,6\n7,0.5,6\n", "line 1: .* 2 values"),
        ("a,b,c\n1.5,2,\n4,0.5,\n", "line 2: .* 2 values"),
        ("a,b,c\n,1.5,2\n,4,0.5\n", "line 2, column 1: the cell is empty"),
        ("1.5,2\n\n4,inf\n", "line 3, column 2: 'inf'"),
        ("1.5,2\n4,1_0\n", "'1_0'"),
        ("1.5,2\n4,3\nTotal,5\n", "line 3, column 1: 'Total'"),
        ("a,b\n1.5,2\na,b\n4,3\n", "line 3"),
        ("1,5;2\n1.234,5;3\n", "line 2, column 1: '1.234,5'"),
        ("1,5;2\n1.234;3\n", "line 2, column 1: '1.234'"),
        ('0.5,2\n"1,234",3\n', "line 2, column 1: '1,234'"),
        ("a,b\n", "no numbers"),
        ("1.5,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_faults_are_placed(read, text, message):
    with pytest.raises(BenchError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "option", "meanings"),
    [
        ("0,1,2\n7,3,5\n", "header", {True: [[7, 3, 5]], False: [[0, 1, 2], [7, 3, 5]]}),
        ("0\n0.5\n", "header", {True: [[0.5]], False: [[0], [0.5]]}),
        ("0.0,0.5,1.0\n7,3,5\n", "header", {True: [[7, 3, 5]], False: [[0, 0.5, 1], [7, 3, 5]]}),
        ("0,2.5\n1,0.5\n", "row_labels", {True: [[2.5], [0.5]], False: [[0, 2.5], [1, 0.5]]}),
        ("x,u\n0.1,7\n0.2,3\n0.3,5\n", "row_labels", {True: [[7], [3], [5]]}),
        ("3,5\n2,25\n", "decimal", {"comma": [[3.5], [2.25]], "point": [[3, 5], [2, 25]]}),
        ("1,234;5\n7;2,500\n", "decimal", {"comma": [[1.234, 5], [7, 2.5]]}),
        ("1.234;5\n7;2.500\n", "decimal", {"point": [[1.234, 5], [7, 2.5]]}),
    ],
)
def test_doubts_are_refused_until_an_option_settles_them(read, text, option, meanings):
    with pytest.raises(BenchError, match=f"line \\d.*--{option.replace('_', '-')}"):
        read(text)
    for value, expected in meanings.items():
        assert read(text, **{option: value}) == expected


@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    shape=st.tuples(st.integers(2, 6), st.integers(3, 6)),
    style=st.sampled_from([{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}, {"decimal": ","}]),
    layout=st.sampled_from([{}, {"index": False}, {"index": False, "header": False}]),
)
def test_round_trip_through_pandas(read, seed, shape, style, layout):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape) * 10.0 ** rng.integers(-20, 20)
    assert read(pd.DataFrame(values).to_csv(**style, **layout)) == values.tolist()


def test_truth_values(read):
    assert read(pd.DataFrame([[True, False], [False, False]], columns=["a", "b"]).to_csv()) == [
        [1, 0],
        [0, 0],
    ]


def test_a_pair_of_tables_is_paired_by_position_and_checked_by_label(tmp_path, imported, rng, capsys):
    u, a = pd.DataFrame(rng.random((5, 3))), pd.DataFrame(rng.random((5, 4)))
    u.to_csv(tmp_path / "u.csv")
    a.to_csv(tmp_path / "a.csv")
    for dataset in imported(tmp_path, "u", "a.csv"), imported(tmp_path / "u.csv", None, tmp_path / "a.csv"):
        assert_array_equal(dataset.observation, u)
        assert_array_equal(dataset.target, a)
    assert "skipped the heading, up to line 1 and the row labels" in capsys.readouterr().err
    a.set_axis([0, 1, 2, 3, 5]).to_csv(tmp_path / "a.csv")
    imported(tmp_path)
    assert "matched by position" in capsys.readouterr().err
    a[::-1].to_csv(tmp_path / "a.csv")
    with pytest.raises(BenchError, match="different orders"):
        imported(tmp_path)


def test_a_test_table_with_its_columns_in_another_order_is_refused(tmp_path, imported, rng):
    table = pd.DataFrame(rng.random((4, 3)), columns=["p", "q", "r"])
    table[:2].to_csv(tmp_path / "train.csv")
    table[2:].to_csv(tmp_path / "test.csv")
    arguments = tmp_path / "train.csv", "[:, :2]", "[:, 2]"
    assert_array_equal(imported(*arguments, test_from=tmp_path / "test.csv").target, table[["r"]])
    table[2:][["r", "q", "p"]].to_csv(tmp_path / "test.csv")
    with pytest.raises(BenchError, match="different orders"):
        imported(*arguments, test_from=tmp_path / "test.csv")
