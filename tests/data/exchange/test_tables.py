import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from pdebench_c2b import BenchError

VALUES = [[1.5, -2, 0.003], [4, 0.25, -6.5]]


@pytest.fixture
def read(samples_in, new_folder):
    def read(text, **options):
        path = new_folder() / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return samples_in(path, **options).tolist()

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
        "a,b,c\nm,1/s,\n1.5,-2,0.003\n4,0.25,-6.5\n",
        "a,b,c\n[K],-,%\n1.5,-2,0.003\n4,0.25,-6.5\nSource: the lab\n",
        "date,a,b,c\n2024-01-31,1.5,-2,0.003\n2024-02-01 12:00,4,0.25,-6.5\n",
        "a;b;day;c;time\n1,5;-2;31.01.2024;0,003;9:30\n4;0,25;1 Feb 2024;-6,5;10:00\n",
        "a,b,c\n-,-,-\n1.5,-2,0.003\n4,0.25,-6.5\n",
        "a,Date,b,c\n1.5,45300,-2,0.003\n4,45309,0.25,-6.5\n",
        "a,b,c,ID\n1.5,-2,0.003,7\n4,0.25,-6.5,3\n",
        "a,Run No.,b,c\n1.5,7,-2,0.003\n4,3,0.25,-6.5\n",
        "name,a,b,c\np,1.5,-2,0.003\nq,4,0.25,-6.5\nTOTAL,5.5,-1.75,-6.497\n",
        "a,b,refractive index\n1.5,-2,0.003\n4,0.25,-6.5\n",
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
        (",1.5,3\n4,0.5,6\n", "line 1, column 1: the empty cell"),
        ("NA,NA,NA\n4,0.5,6\n", "line 1, column 1: 'NA'"),
        ("#N/A,#N/A\n4,0.5\n", "line 1, column 1: '#N/A'"),
        ("1.5,2\n4,0.5,6\n7,0.5,6\n", "line 1, column 3: the empty cell"),
        ("1.5,2\n4,0,5\n7,0.5\n", "line 2, column 3: '5' lies beyond"),
        ("1.5,2\n\n4,inf\n", "line 3, column 2: 'inf'"),
        ("1.5,2\n4,1_0\n", "'1_0'"),
        ("1.5,2\n4,3\noops,5\n", "line 3, column 1: 'oops'"),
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


def test_truth_values(read):
    assert read(pd.DataFrame([[True, False], [False, False]], columns=["a", "b"]).to_csv()) == [
        [1, 0],
        [0, 0],
    ]


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}, {"decimal": ","}])
@pytest.mark.parametrize("layout", [{}, {"index": False}, {"index": False, "header": False}])
def test_round_trip_through_pandas(read, rng, style, layout):
    for size in 1e-20, 1, 1e12:
        values = size * rng.standard_normal((6, 4))
        assert read(pd.DataFrame(values).to_csv(**style, **layout)) == values.tolist()


@pytest.fixture
def tables(rng):
    return tuple(pd.DataFrame(rng.normal(size=(9, 5))).add_prefix(prefix) for prefix in "pk")


@pytest.fixture
def pair(new_folder, imported):
    def pair(u, a, **options):
        folder = new_folder()
        u.to_csv(folder / "u.csv", index=False)
        a.to_csv(folder / "a.csv", index=False)
        dataset = imported(folder / "u.csv", None, "a.csv", **options)
        return np.hstack([dataset.observation, dataset.target])

    return pair


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("caseId", np.arange(9) * 7),
        ("file", [f"f{n}" for n in range(9)]),
        ("day", pd.date_range("2020", periods=9)),
    ],
)
def test_rows_are_paired_by_their_labels(pair, tables, name, labels):
    u, a = (table.set_axis(labels).reset_index(names=name) for table in tables)
    assert_array_equal(pair(u, a[::-1]), np.hstack(tables))


def test_labels_that_do_not_pair_are_refused(pair, tables):
    u, a = (table.assign(id=range(9)) for table in tables)
    for other, message in (a.assign(id=range(1, 10)), "lacks '9'"), (a[:8], "lacks '8'"):
        with pytest.raises(BenchError, match=message):
            pair(u, other)
    with pytest.raises(BenchError, match="repeat a label"):
        pair(u.assign(id=u.id // 2), a.assign(id=a.id // 2)[::-1])


def test_an_unknown_column_that_numbers_the_rows_is_a_doubt(pair, tables):
    u, a = (table.assign(shot=range(100, 109)) for table in tables)
    with pytest.raises(BenchError, match=r"column 6 .*--row-labels"):
        pair(u, a)
    assert_array_equal(pair(u, a[::-1], row_labels=True), np.hstack(tables))
    assert_array_equal(pair(u, a, row_labels=False), np.hstack([u, a]))


def test_empty_rows_must_not_shift_one_table_against_the_other(pair, tables):
    def emptied(table, row):
        return table.drop(row).reindex(table.index)

    u, a = tables
    assert_array_equal(pair(emptied(u, 2), emptied(a, 2)), np.hstack([u.drop(2), a.drop(2)]))
    for rows, lines in ((2, 5), r"\[4\] and \[7\]"), ((0, 8), r"\[2\] and \[10\]"):
        with pytest.raises(BenchError, match=lines):
            pair(*map(emptied, tables, rows))


def test_a_last_row_of_sums_is_no_sample(pair, tables):
    summed = (pd.concat([table, table.sum().to_frame().T]) for table in tables)
    assert_array_equal(pair(*summed), np.hstack(tables))


@pytest.mark.parametrize(
    "names", [[440, 550, 470, 610, 500], [9.5, 7.5, 5.5, 3.5, 1.5], [812.5, 406.1, 990.2, 700.4, 555.5]]
)
def test_a_header_of_odd_numbers_is_a_doubt(read, tables, names):
    text = tables[0].set_axis(names, axis=1).to_csv(index=False)
    with pytest.raises(BenchError, match="--header"):
        read(text)
    assert read(text, header=True) == tables[0].to_numpy().tolist()


def test_a_test_table_is_matched_by_column_names(tmp_path, imported, tables):
    u, a = tables
    for name, table in {
        "u": u[:6],
        "a": a[:6],
        "tu": u.iloc[6:, ::-1],
        "ta": a[6:].rename(columns=str.upper),
    }.items():
        table.to_csv(tmp_path / f"{name}.csv")
    dataset = imported(tmp_path, test_observation="tu", test_target="ta")
    assert_array_equal(np.hstack([dataset.observation, dataset.target]), np.hstack(tables))
    assert dataset.provenance.columns == tuple(u.columns)
    with pytest.raises(BenchError, match="lacks 'p0'"):
        imported(tmp_path, test_observation="ta", test_target="tu")


def test_the_tables_of_a_pattern_are_matched_by_column_names(samples_in, tmp_path, tables):
    tables[0].to_csv(tmp_path / "run1.csv", index=False)
    tables[0].iloc[:, ::-1].to_csv(tmp_path / "run2.csv", index=False)
    assert_array_equal(samples_in(tmp_path, "run*"), [tables[0]] * 2)
