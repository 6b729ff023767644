"""CSV's columns of text and dates, and tables that take several chunks or are very wide."""

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches

pytestmark = pytest.mark.filterwarnings("ignore:.*has waited for the server")


def decoded(column):
    return [column.categories[code] if code >= 0 else None for code in column.codes.tolist()]


def test_text_loads_as_sorted_categories(load):
    text = 'site,n\nb,1\n"a,\n""c""",2\n,3\n b ,4\nNA,5\n7,6\n'
    found = load(text, key=["site", "n"])
    assert found["site"].categories == ["7", 'a,\n"c"', "b"]
    assert_matches(found["site"].codes, np.int32([2, 1, -1, 2, -1, 0]))
    assert_matches(found["n"], np.arange(1, 7))
    assert decoded(load(text, columns="site", index=np.s_[::-5])) == ["7", "b"]
    assert decoded(load("who,where\nAl,Rome\n", key="where")) == ["Rome"]
    for options in {"columns": ["site"]}, {"key": "site", "dtype": int}:
        with pytest.raises(ValueError, match=r"line 2, column 'site': 'b' is not a number.*key="):
            load(text, **options)


def test_a_slip_does_not_turn_numbers_into_text(load):
    with pytest.raises(ValueError, match="line 3, column 'x': '<LOD' is not a number"):
        load("n,x\n1,0.5\n2,<LOD\n5,<LOD\n", key="x")


@pytest.mark.parametrize("cell", ["5%", "$1.50", "#DIV/0!", "01/02/2024", "1.2.2024 10:00"])
def test_amounts_and_dates_in_other_spellings_are_not_text(load, cell):
    with pytest.raises(ValueError, match=r"line 2, column 'x': .* is not (a number|an ISO date)"):
        load(f"n,x\n1,{cell}\n2,{cell}\n", key="x")


def test_categories_span_chunks_and_files(load, folder):
    sites = [None] * 3000 + ["z", "y"] * 20_000 + ["007"] * 9000
    assert decoded(load("n,s\n" + "".join(f"0,{x or ''}\n" for x in sites), key="s")) == sites
    for name, cell in ("a", "z"), ("b", ""), ("c", "y"):
        (folder / f"part_{name}.csv").write_text(f"n,s\n1,{cell}\n")
    assert decoded(folder.load("part_*.csv", "s")) == ["z", None, "y"]
    with pytest.raises(ValueError, match=r"column 's'.*over 100,000"):
        load("s\n" + "".join(f"id{i}\n" for i in range(100_001)), key="s")


@pytest.mark.parametrize(
    ("cells", "expected", "unit"),
    [
        (["2024-02-29", "", "1500-01-01"], ["2024-02-29", "NaT", "1500-01-01"], "D"),
        (["2024-01-02 03:04", "2024-01-03"], None, "s"),
        (["2024-01-02T03:04:05.25"], None, "ms"),
        (["2024-01-02T03:04:05.123456789"], None, "ns"),
        (["2024-01-01"] * 3000 + ["2024-01-02T03:04:05.000001"], None, "us"),
        (["2024-01-02T03:00Z", "2024-01-02T05:00+02:00"], ["2024-01-02T03"] * 2, "s"),
    ],
)
def test_iso_dates(load, cells, expected, unit):
    found = load("n,t\n" + "".join(f"0,{x}\n" for x in cells), columns="t").resolve()
    np.testing.assert_array_equal(found, np.array(expected or cells, f"M8[{unit}]"), strict=True)


def test_dates_in_the_unit_that_is_asked_for(load):
    assert load("n,t\n1,2024-01-02\n", key="t", dtype="M8[ms]").dtype == "M8[ms]"
    with pytest.raises(ValueError, match=r"line 2, column 't': datetime64\[D\] cannot hold"):
        load("n,t\n1,2024-01-02 03:00\n", key="t", dtype="M8[D]")


@pytest.mark.parametrize("cell", ["2023-02-29", "01/02/2024", "2024-01-01T00:00Z", "20240101"])
def test_what_is_not_a_date(load, cell):
    with pytest.raises(ValueError, match=r"line 3, column 't': .* is not an ISO date"):
        load(f"n,t\n0,2024-01-01\n0,{cell}\n0,2024-01-03\n", key="t")


@pytest.mark.parametrize(
    ("usual", "cell", "expected"),
    [
        ("1", "0x10", "is not a number"),
        ("0.5", "1e999", "is not a number"),
        ("0.5", str(2**53 + 1), "float64 cannot hold"),
        ("1", '"1"2', "a quote is out of place"),
        ("1", "1,2", "has 3 cells.*max_rows=9001"),
    ],
)
def test_what_pyarrow_would_take_is_refused_far_down(load, usual, cell, expected):
    rows = f"{usual},{usual}\n" * 4500
    with pytest.raises(ValueError, match=rf"line 9005\b.*{expected}"):
        load(f'a,b\n# note\n"1\n",{usual}\n{rows}{rows}{cell},{usual}\n')


def test_floats_are_pythons(load):
    rng = np.random.default_rng(0)
    cells = [f"{x:.25e}" for x in rng.standard_normal(900) * 10.0 ** rng.integers(-320, 300, 900)]
    cells += ["-0", "2.2250738585072011e-308", "9007199254740993.0", "1e-999", "0.1"]
    expected = np.array([*map(float, cells)])
    for text in "\n".join(cells), "\n".join(cells).replace(".", ","):
        assert load(text, delimiter=";").resolve().tobytes() == expected.tobytes()


def test_quoted_line_breaks_at_the_ends_of_chunks(load):
    text = "n;note\n" + "".join(f'{i % 7};"a\n\n#b;\n"\n' for i in range(3000))
    assert_matches(load(text, columns="n"), np.arange(3000) % 7)


def test_a_wide_table(load):
    x = np.random.default_rng(0).random((20, 300))
    x[15, 7] = np.nan
    names = ",".join(f"c{i}" for i in range(301))
    rows = [",".join(['"a,b"', *map(str, row)]).replace("nan", "") for row in x.tolist()]
    assert_matches(load("\n".join([names, *rows]), columns=list(range(1, 301))), x)
    assert load("\n".join([names, *rows[:3]]), key=list(range(201)))["c0"].categories == ["a,b"]
    rows[17:19] = rows[17] + ",1", rows[18].rpartition(",")[0]
    with pytest.raises(ValueError, match="line 19 has 302 cells"):
        load("\n".join([names, *rows]), columns=list(range(1, 301)))


def test_a_row_of_too_many_cells(load, folder):
    with pytest.raises(ValueError, match="line 3 has over 100,000 cells"):
        load("a,b\n1,2\n" + "1," * 2_000_000)
    with pytest.raises(ValueError, match="up to 100,000 columns"):
        tt.save(folder("y.csv"), tt.ones((1, 100_001)))
