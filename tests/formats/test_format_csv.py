"""CSV as people save it gives the clean file's array, or a message that settles it."""

import ast
import re

import numpy as np
import pytest

import teletensor as tt
from support import DTYPES, assert_equal_arrays, assert_matches
from support.modes import EXHAUSTIVE

pytestmark = pytest.mark.filterwarnings("ignore:.*has waited for the server")

TABLE = np.array([[1, 2.5, -3], [1234.5, 0.25, 6]])
ROWS = "1,2.5,-3\n1234.5,0.25,6\n"
CLEAN = f"a,b,c\n{ROWS}"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
nan = np.nan


SPELLINGS = {
    "clean": CLEAN,
    "no header": ROWS,
    "no last newline": CLEAN.strip(),
    "byte-order mark": f"\ufeff{ROWS}",
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "big-endian UTF-16": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and no header": GERMAN.partition("\n")[2],
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": 'a,b,c\n1,"2,5",-3\n"1234,5","0,25",6\n',
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "      a     b   c \n      1  2.5   -3 \n 1234.5  0.25   6 \n",
    "spaces and tabs": "a b\tc\n1 2.5\t-3\n1234.5\t 0.25 6\n",
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces around commas": CLEAN.replace(",", " , "),
    "quoted": '"a","b","c"\n"1","2.5","-3"\n"1234.5", "0.25", "6"\n',
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "German thousands": GERMAN.replace("1234", "1.234"),
    "French thousands": GERMAN.replace("1234", "1\u202f234"),
    "thousands with spaces among tabs": GERMAN.replace(";", "\t").replace("1234", "1 234"),
    "Swiss thousands": CLEAN.replace("1234", "1'234"),
    "exponents and signs": "+1,25E-1,\u22123\n1.2345e+03,.25,6.\n",
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n\n  \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the rows": "a,b,c\n" + ROWS.replace("\n", ",\n"),
    "trailing separator in the header": f"a,b,c,\n{ROWS}",
    "trailing separators and no header": ROWS.replace("\n", ",,\n"),
    "title": f"Run 7\n{CLEAN}",
    "title and no header": f"Run 7\n{ROWS}",
    "padded title": f"Results,,\n,,\n{CLEAN}",
    "titles with commas": f"Sales, 2024\nExported,2024-01-05,\n{CLEAN}",
    "title with a comma above semicolons": f"Umsatz, Nord\n{GERMAN}",
    "sep": f"\ufeffsep=;\r\n{GERMAN}",
    "comments": f"# it's 5\" long; a, b\n{CLEAN}# the end\n".replace("-3\n", "-3\n#note\n"),
    "header in a comment": f"# {CLEAN}",
    "header of two lines": f'"a\n#1",b,c\n{ROWS}',
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_one_table(load, spelling):
    assert_matches(load(SPELLINGS[spelling]), TABLE)
    if "no header" not in spelling and spelling not in ("byte-order mark", "exponents and signs"):
        assert_matches(load(SPELLINGS[spelling], columns=["c", "b"]), TABLE[:, :0:-1])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,-2\n3,4\n", {}, [[1, -2], [3, 4]]),
        ("# x,y\n1,2\n3,4\n", {}, [[1, 2], [3, 4]]),
        ("1,2\n3,4\n", {"columns": 1}, [2, 4]),
        ("1,2\n3,4\n", {"dtype": int}, [[1, 2], [3, 4]]),
        ("1,2\n3,4\n", {"decimal": "."}, [[1, 2], [3, 4]]),
        ("1,5\n2,10\n" * 25, {}, [[1, 5], [2, 10]] * 25),
        ("1,2,3\n4,5,6\n7,8,10\n", {}, [[1, 2, 3], [4, 5, 6], [7, 8, 10]]),
        ("0 1 2\n3 4 5\n", {}, [[0, 1, 2], [3, 4, 5]]),
        ("1990;1995\n1991;1999\n", {}, [[1990, 1995], [1991, 1999]]),
        ("2024-01-01,0\n2024-01-02,5\n", {"columns": 1}, [0, 5]),
        ("Al,25,180\nBo,31,175\n", {"columns": [1, 2]}, [[25, 180], [31, 175]]),
        ("x,y\n1,10\n2,20\n3,30\n", {}, [[1, 10], [2, 20], [3, 30]]),
        ("1\n1\n-1\n1\n", {}, [1, 1, -1, 1]),
        ("x,y\n1,7\n3,1\n4,2\n", {"columns": "x"}, [1, 3, 4]),
        ("Flat 12\t5\nFlat 3\t6\n", {"columns": 1}, [5, 6]),
        ("Na\n1\n2\n", {}, [1, 2]),
        ("\ufeff1.5\n2\n", {"encoding": "cp1252"}, [1.5, 2]),
        ("1,2,3\n", {}, [[1, 2, 3]]),
        ("x\n1.125\n2.375\n\n", {}, [1.125, 2.375]),
        ('x\n1\n""\n"2,5"\n', {}, [1, nan, 2.5]),
        ('""\n1\n', {}, [nan, 1]),
        ("100 200\n300 400\n", {}, [[100, 200], [300, 400]]),
        ("a,b\n,1\nNA,\n#N/A,2\n", {}, [[nan, 1], [nan, nan], [nan, 2]]),
        ("a\tb\tc\n\t1\t\n2\t\t3\n", {}, [[nan, 1, nan], [2, nan, 3]]),
        ("a,b\n1,\n2,\n", {}, [[1, nan], [2, nan]]),
        ("1,\n,4\n", {"missing": -1}, [[1, -1], [-1, 4]]),
        ("TRUE,false\n", {}, [[True, False]]),
        ("18446744073709551615\n1\n", {}, np.array([2**64 - 1, 1], "u8")),
        ("1.0,2\n", {"dtype": "i1"}, np.int8([[1, 2]])),
        ("1.234;5\n2,5;6\n", {}, [[1234, 5], [2.5, 6]]),
        ("1,125;0,5\n", {"columns": 0}, [1.125]),
        ('n,who\n1,"Doe, J"\n2,a;b\n', {"columns": "n"}, [1, 2]),
        ("day;x\n01.02.2024;1,5\n", {"columns": [-1]}, [[1.5]]),
        ("n,where\n5,Flat 12 34 High St\n", {"columns": "n"}, [5]),
        ("A,b,B\n1,2,3\n", {"columns": ["a", "B"]}, [[1, 3]]),
        ("who,n\nAl,1\nTotal,1\n", {"columns": "n", "max_rows": 2}, [1, 1]),
        ("who,a\nAl,\nBo,2\n", {"columns": "a"}, [nan, 2]),
        (",x\n0,1.5\n", {"columns": "x"}, [1.5]),
        ("1,-2 % one\n% two\n3,4\n", {"comments": "%"}, [[1, -2], [3, 4]]),
        ("a,b\n", {"header": True}, np.empty((0, 2))),
        ("0\n0.5\n1\n", {}, [0, 0.5, 1]),
        ("0\n", {}, [0]),
        ("2theta,n\n1,2\n", {"columns": "2theta"}, [1]),
        ("#####\n# Run 7\n#####\n1\n2\n", {}, [1, 2]),
        ("1;2\n########\n3;4\n", {}, [[1, 2], [3, 4]]),
        ("#X,Y\n1,2\n", {"columns": "Y"}, [2]),
        ("t,v\ns,V\n1,2\n", {"skiprows": 2, "columns": "v"}, [2]),
        ("t,v\ns,V\n1,2\n", {"skiprows": 1, "columns": ["v", "t"]}, [[2, 1]]),
    ],
)
def test_values(load, text, options, expected):
    assert_matches(load(text, **options), expected)


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("a;b\n1;1,234\n", "line 2: '1,234' could.*decimal=", {"decimal": ","}, [[1, 1.234]]),
        ("a;b\n1;1.234\n", "line 2: '1.234' could.*decimal=", {"decimal": ","}, [[1, 1234]]),
        ('1,"1,234"\n', "line 1: '1,234' could", {"decimal": "."}, [[1, 1234]]),
        ("x\n1,5\n2,25\n", "line 2: '1,5' could be one number", {"decimal": ","}, [1.5, 2.25]),
        ("1,05\n2,25\n", "line 1: '1,05' could", {"delimiter": ","}, [[1, 5], [2, 25]]),
        ("1,5\n2,5\n3\n", "line 1: '1,5' could", {"delimiter": ";"}, [1.5, 2.5, 3]),
        ("1 234,5\n", "line 1: commas or spaces", {"decimal": ","}, [1234.5]),
        ("1,2x\n3,4\n", "line 1 could be a header.*'2x'", {"header": True}, [[3, 4]]),
        ("0,1\n0.5,1.5\n", "line 1 could be a header", {"header": False}, [[0, 1], [0.5, 1.5]]),
        (",0,1\n0,7,8\n", "line 1 could be a header", {"header": True}, [[0, 7, 8]]),
        ("a,b\nm,s\n1,2\n", "lines 1 and 2.*skiprows=1", {"skiprows": 1}, [[1, 2]]),
        ("a,b\n1,5,2,5\n", "line 1 names 2 columns", {"skiprows": 1}, [[1, 5, 2, 5]]),
        (",0\n0,1.5\n1,2.5\n", "line 1 could be a header", {"header": True}, [[0, 1.5], [1, 2.5]]),
        (",7\n0,5\n1,6\n", "line 1 could be a header", {"header": True}, [[0, 5], [1, 6]]),
        (
            "0,1\n2,3\n",
            "line 1.*header=False with delimiter=','",
            {"header": False, "delimiter": ","},
            [[0, 1], [2, 3]],
        ),
        (
            "1,250\n2,500\n",
            "line 1.*';' with decimal=",
            {"delimiter": ";", "decimal": "."},
            [1250, 2500],
        ),
        ("0\n1.5\n2.5\n", "line 1 could be a header", {"header": True}, [1.5, 2.5]),
        ("0\n0.5\n1.0\n", "line 1 could be a header", {"header": True}, [0.5, 1]),
        ("1,5E-03\n2,5E-03\n", "line 1: '1,5E-03' could", {"decimal": ","}, [1.5e-3, 2.5e-3]),
        ("-0,5\n2,5\n", "line 1: '-0,5' could", {"decimal": ","}, [-0.5, 2.5]),
        ("1.5x\n2\n3\n", "line 1 could be a header.*'1.5x'", {"header": True}, [2, 3]),
        ("1 kg,\n2,3\n", "line 1 could be a header.*'1 kg'", {"skiprows": 1}, [[2, 3]]),
        (
            '"a" "b"\n"1" 1.5 2\n',
            "line 1 names 2 columns.*row names.*header=True",
            {"header": True, "columns": ["a", "b"]},
            [[1.5, 2]],
        ),
        ("1;2\n#3;4\n", "line 2 could be a comment", {"comments": "#"}, [[1, 2]]),
        ("a,b\n1,2\nAll,2\n", "line 3, column 'a': 'All'", {"max_rows": 1}, [[1, 2]]),
        ("```\na,b\n1,2\n```\n", "line 4 has 1 cells", {"max_rows": 1}, [[1, 2]]),
        ("a,b\n1,2\n\n3\n", "line 4 has 1 cells.*max_rows=1", {"max_rows": 1}, [[1, 2]]),
        ("a,b\n1,\n", "line 2, column 'b'.*missing=", {"missing": 0}, None),
        (
            f"0.5,{2**53 + 1}\n",
            "line 1, column 1: float64.*dtype=",
            {"dtype": float},
            [[0.5, 2**53]],
        ),
        (f"{10**23 + 1}\n", "line 1.*cannot hold", {"dtype": float}, [float(10**23 + 1)]),
        ("a\n1\n# °C\n".encode("cp1252"), "line 3 is not utf-8", {"encoding": "windows-1252"}, [1]),
        (
            "é\tb\n1\t2\n".encode("utf-16-le"),
            "line 1.*encoding=",
            {"encoding": "UTF-16LE"},
            [[1, 2]],
        ),
    ],
)
def test_an_ambiguous_file_names_the_line_and_the_option(load, text, message, options, expected):
    asked = {"dtype": int} if expected is None else {}
    with pytest.raises(ValueError, match=rf"x.csv': {message}"):
        load(text, **asked)
    assert_matches(load(text, **options, **asked), [[1, 0]] if expected is None else expected)


def readings(load, text, line, **options):
    """What each option that the refusal offers makes of the file."""
    with pytest.raises(ValueError, match=rf"x.csv': line {line}\b") as refusal:
        load(text, **options)
    offered = re.findall(r"(\w+)=('.*?'|\w+)", str(refusal.value).partition(": pass ")[2])
    offered = [(name, ast.literal_eval(value)) for name, value in offered]
    options |= {name: value for name, value in offered if name == "skiprows"}
    return [load(text, **options, **{x: y}).resolve() for x, y in offered if x != "skiprows"]


@pytest.mark.parametrize(
    "rows",
    [
        [[0, 1, 2], [3, 4, 5]],
        [[0], [1], [2]],
        [[0], [0.1], [0.2]],
        [[2020], [5.1], [6.2]],
        [[1990, 2000, 2010], [5, 6, 7]],
        [[2010, 1990], [0.5, 7]],
        [[202401, 202402, 202405], [5, 6, 7], [8, 9, 11]],
        [[101, 205, 150], [3.1, 4.2, 9.3], [5.5, 7.1, 2.2]],
        [[400, 450, 520], [0.1, 0.2, 0.3]],
        [[1, 2, 3], [40, 17, 55], [8, 9, 2]],
        [[0.5, 1.0, 1.5], [0.2, 0.1, 0.7], [0.3, 0.8, 0.6]],
        [[1.5, 2.1, 3.7, 4.2, 6.1, 9.9], [0.3, 0.1, 0.4, 0.1, 0.5, 0.9]],
    ],
    ids=str,
)
def test_a_first_row_that_could_be_labels(load, folder, rows):
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    table = np.array(rows) if len(rows[0]) > 1 else np.array(rows)[:, 0]
    np.testing.assert_equal(readings(load, text, 1), [table[1:], table])
    check_loads_back(folder, table)


@pytest.mark.parametrize(
    ("first", "values"),
    [
        ("country,1990,2000,2010", [1990, 2000, 2010]),
        ("size,10,20,50", [10, 20, 50]),
        ("ID,7,3,5", [7, 3, 5]),
        ("dose,0.5,2,1", [0.5, 2, 1]),
        (",0.5,2,1", [0.5, 2, 1]),
    ],
)
def test_labels_beside_a_column_of_text(load, first, values):
    rows = [[5, 3, 4], [1, 2, 7]]
    found = readings(load, f"Run 7\n\n{first}\nA,5,3,4\nB,1,2,7\n", 3, columns=[1, 2, 3])
    np.testing.assert_equal(found, [np.array(rows), np.array([values, *rows])])


@pytest.mark.parametrize("cells", ["?,?", "-,..", "n.d.,missing", "<LOD,<0.5", "oops,oops", "5%,"])
def test_a_first_row_without_numbers_is_not_dropped(load, cells):
    with pytest.raises(ValueError, match="line 1 could be a header or data"):
        load(f"a,{cells}\nb,1,2\nc,3,4\n", columns=1)


@pytest.mark.parametrize(
    ("text", "line", "one", "other"),
    [
        ("1,5\n2,25\n", 1, [[1, 5], [2, 25]], [1.5, 2.25]),
        ("1,50\n2,25\n" * 30, 1, [[1, 50], [2, 25]] * 30, [1.5, 2.25] * 30),
        ("1 250\t0.5\n2 300\t7\n", 1, [[1250, 0.5], [2300, 7]], [[1, 250, 0.5], [2, 300, 7]]),
        ("1\t\t2\n3\t\t4\n", 1, [[1, nan, 2], [3, nan, 4]], [[1, 2], [3, 4]]),
        ("a,b\n1,2\n,\n3,4\n", 3, [[1, 2], [3, 4]], [[1, 2], [nan, nan], [3, 4]]),
        ("a\tb\n\t\n1\t2\n", 2, [[1, 2]], [[nan, nan], [1, 2]]),
        (";\n1;2\n", 1, [[1, 2]], [[nan, nan], [1, 2]]),
        ("a,b\n1.0,2.5\n,\n", 3, [[1, 2.5]], [[1, 2.5], [nan, nan]]),
        ("a,b\n1,2\n,\n", 3, [[1, 2]], [[1, 2], [nan, nan]]),
        ("x\n1\n\n2\n", 3, [1, 2], [1, nan, 2]),
        ("a,b\n1,2\n3,5\n4,7\n", 4, [[1, 2], [3, 5]], [[1, 2], [3, 5], [4, 7]]),
        ("n;x\n1;2,5\n2;4\n;6,5\n", 4, [[1, 2.5], [2, 4]], [[1, 2.5], [2, 4], [nan, 6.5]]),
        ("x\n" + "0.5\n" * 9000 + "4500\n", 9002, [0.5] * 9000, [0.5] * 9000 + [4500]),
    ],
    ids=lambda x: repr(x)[:20],
)
def test_each_option_that_a_refusal_offers_settles_it(load, text, line, one, other):
    np.testing.assert_equal(readings(load, text, line), [np.array(one), np.array(other)])


@pytest.mark.parametrize("labels", [("s1", "s2"), ("2024-01-01", "2024-01-02")])
def test_a_row_of_words_with_a_label_like_the_others_is_not_dropped(load, labels):
    with pytest.raises(ValueError, match="line 1 could be a header or data"):
        load("{},closed\n{},5\n".format(*labels), columns=1)


@pytest.mark.parametrize("label", ["All", "Total sales", "Subtotal"])
def test_a_margin_that_is_no_sum(load, label):
    found = readings(load, f"who,x\nA,1\nB,5\n{label},3\n", 4, columns="x")
    np.testing.assert_equal(found, [np.array([1, 5]), np.array([1, 5, 3])])


def test_rounded_totals_under_any_label(load):
    text = "who,year,x\nA,2020,10.11\nB,2021,13.22\nC,2022,7.44\nYhteensä,2023,30.78\n"
    short, whole = readings(load, text, 5, columns="x", dtype=float)
    assert (len(short), len(whole)) == (3, 4)


def check_loads_back(folder, x, delimiter=",", **options):
    tt.save(folder("y.csv"), x, delimiter=delimiter, **options)
    assert_matches(folder.load("y.csv"), x)
    plain = np.loadtxt(folder / "y.csv", x.dtype, delimiter=delimiter, skiprows=len(options))
    assert_equal_arrays(plain.reshape(x.shape), x)


def test_a_saved_table_is_never_ambiguous(folder):
    rng = np.random.default_rng(0)
    check_loads_back(folder, np.array([[1, 5], [2, 25]]))
    check_loads_back(folder, np.array([[-1, -2], [-3, -5], [-4, -7]]), columns=["a", "b"])
    check_loads_back(folder, np.array([*[0.5] * 9000, 4500]))
    for _ in range(3000 if EXHAUSTIVE else 20):
        x = rng.integers(-2, 9, rng.integers(1, 7, 2)) * rng.choice([1, -1, 111])
        x = x if rng.random() < 0.7 else rng.choice([nan, np.inf, 0, 1.234, 1990], x.shape)
        if rng.random() < 0.5:
            x[0] = np.arange(x.shape[1]) + rng.choice([0, 1, 1990])
        if rng.random() < 0.5:
            x[-1] = x[:-1].sum(axis=0)
        check_loads_back(folder, x if rng.random() < 0.7 else x[:, 0], rng.choice([*",,;\t| :"]))


@pytest.mark.parametrize(
    "cell",
    [
        "1_0",
        "(5)",
        "5%",
        "$5",
        "5-",
        "-",
        "0x1f",
        "1e999",
        "1 2",
        "about 5",
        "1.2.3",
        "j",
        "#DIV/0!",
    ],
)
def test_what_is_not_a_number(load, cell):
    with pytest.raises(ValueError, match=r"line 3, column 'a': .* is not a number"):
        load(f"a,b\n1,2\n{cell},4\n5,6\n")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no rows"),
        ("a,b\n", {}, "no number up to line 1"),
        ('1,2\n3,"4\n5,6\n', {}, "line 2: a quote"),
        ("1,2,3\n4,5,6\n7,8,9,0\n", {}, "line 3 has 4 cells"),
        ("1,2\n3,4,5\n6,7,8\n", {}, "line 1 has 2 cells"),
        ("?,?\n1,2\n", {}, r"line 1, column 0: '\?'"),
        ("1,5;2\n3.5;4\n", {}, "line 2.*if the decimal mark is ','"),
        ("1.125\t1,2\n", {"columns": 0}, "line 1: '1.125' could"),
        ("Al,\nBo,2\n", {"columns": 1}, "line 1 could be a header or data"),
        ("who,2020,2021\nAl,5,7\n", {"columns": [1, 2]}, "line 1 could be a header or data"),
        ("who,n\nAl,1\nTotal,1\n", {"columns": "n"}, "line 3 could be a row of totals.*max_rows=1"),
        ("a,b\n-,cm\n1,2\n", {}, "lines 1 and 2 could both be the header"),
        ("id,x\n#a1,2\n", {"columns": "x"}, "line 2 could be a comment"),
        (f"-1\n{2**63}\n", {}, "line 1.*uint64 cannot hold -1"),
        ("1,300\n", {"dtype": "u1"}, "line 1, column 1: uint8 cannot hold 300"),
        ("1e300\n", {"dtype": "f4"}, "float32 cannot hold"),
        ("1+2j\n", {"dtype": "f8"}, "float64 cannot hold"),
        ("a,a\n1,2\n", {"columns": "a"}, "several columns have the name 'a'"),
        ("1;2\n", {"columns": "a"}, "no header"),
        ("n x (nm)\ty\n1 250\t5\n", {}, "line 2: each tab, or each run"),
        ("# a,b\n5,3\n", {"header": True}, "line 2 could be a header or data, since the comment"),
        ("id,x\n#12 High St,2\n", {"columns": "x"}, "line 2 could be a comment"),
        ("id,x\n\na,oops\n\nb,1\n", {"columns": 1}, "lines 1 and 3 could both be the header"),
        ("7,8\n\na,b,c\n1,2,3\n", {}, "line 1 has only numbers.*skiprows=2"),
        ("1,2\n", {"columns": 2}, "no column 2"),
        ("1;2\n", {"columns": 0, "key": 0}, "not both"),
        ("1,2\n", {"encoding": "unicode_escape"}, "not supported"),
        ("1,2\n", {"delimiter": ", "}, "one character"),
    ],
)
def test_refusals(load, text, options, message):
    with pytest.raises(tt.Error, match=message):
        load(text, **options)


@pytest.mark.parametrize(
    "cell",
    ["#NV", "#N/D", "#¡VALOR!", "#¿NOMBRE?", "#ЗНАЧ!", "#\u041d/Д", "#GETTING_DATA", "########"],
)
def test_a_spreadsheets_error_is_no_comment(load, cell):
    for text in ["a;b\n1;2\n@;@\n3;4", "a|b\n1|2\n@|\n", "a\n1\n@\n3", "a\n1\n@", "a\n\n@\n3"]:
        with pytest.raises(ValueError, match="line 3"):
            load(text.replace("@", cell), skip_empty_rows=True)


def test_units_are_no_row_where_a_column_has_none(load):
    text = "n,mass\n,kg\n1,2\n"
    with pytest.raises(ValueError, match=r"line 2 .*units.*skiprows=2.*skiprows=1 with header"):
        load(text, columns="n")
    assert_matches(load(text, columns="n", skiprows=2), [1])
    assert_matches(load(text, columns="n", skiprows=1, header=False), [nan, 1])


def test_names_below_a_preamble(load):
    text = "Model,MSO54\nRecord Length,3\n\nTIME,CH1\n0,1\n"
    with pytest.raises(KeyError, match=r"line 4.*skiprows=3"):
        load(text, columns="CH1")
    assert_matches(load(text, columns="CH1", skiprows=3), [1])


@pytest.mark.parametrize("delimiter", ",;\t| ")
def test_any_usual_delimiter_loads_back(folder, delimiter):
    for x in ([[1.234, -5.678]], [[1.234, 5e-7]], [[1, 234], [5, 678]], [0.0, 1.234]):
        tt.save(folder("x.csv"), np.array(x), delimiter=delimiter)
        assert_matches(folder.load("x.csv"), x)


def test_keys_give_columns_of_their_own_dtypes(folder):
    columns = {"#id": np.array([2**63 - 1, 1]), "x, y": np.array([0.1, 2]), "ok": [True, False]}
    tt.save(folder("x.csv"), columns)
    assert list(folder.load("x.csv", ["OK", 0])) == ["OK", "#id"]
    loaded = folder.load("x.csv", list(columns))
    for name, column in columns.items():
        assert_matches(loaded[name], column)


def test_a_long_file_is_judged_by_all_of_it(load):
    rows = "".join(f"{i};1.000\n" for i in range(10_000))
    expected = np.array([*([i, 1000] for i in range(10_000)), [0.5, nan]])
    assert_matches(load(f"{rows}0,5;\n"), expected)
    assert_matches(load(f"{rows}0,5;\n", index=np.s_[-2::-4100]), expected[-2::-4100])
    assert_matches(load("0.5\n" * 10_000 + "2J\n", index=0), 0.5 + 0j)
    with pytest.raises(ValueError, match="line 10001, column 1: 'x'"):
        load(f"{rows}0,5;x\n")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_saved_file_loads_back_exactly(folder, dtype):
    rng = np.random.default_rng(0)
    array = rng.integers(2 if dtype.kind == "b" else 256, size=(20, 48), dtype="u1").view(dtype)
    if dtype.kind in "fc":
        array[0, :3] = np.nan, -np.inf, -0.0
    for name, x in [
        ("x.csv", array),
        ("x.tsv", array[:, :1]),
        ("x.txt", array[:1]),
        ("x.csv", array[0]),
    ]:
        tt.save(folder(name), x)
        assert_matches(folder.load(name, dtype=dtype), x)
        with np.errstate(invalid="ignore"):  # signalling NaNs
            np.testing.assert_array_equal(
                folder.load(name).resolve(), x, strict=dtype.char in "?dD"
            )


def test_numpy_and_pandas_are_the_other_side(folder):
    tt.save(folder("x.txt"), TABLE)
    assert_equal_arrays(np.loadtxt(folder / "x.txt"), TABLE)
    np.savetxt(folder / "y.txt", TABLE + 1j)
    assert_matches(folder.load("y.txt"), TABLE + 1j)
    pd = pytest.importorskip("pandas")
    tt.save(folder("x.csv"), TABLE, columns=["a", "b", "c"], delimiter=";")
    frame = pd.read_csv(folder / "x.csv", sep=";")
    frame.to_csv(folder / "y.csv", sep=";", decimal=",")
    assert_matches(folder.load("y.csv", columns=["a", "b", "c"]), TABLE)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.ones((2, 2, 2)), {}, r"not shape \(2, 2, 2\)"),
        (np.ones((0, 2)), {}, r"not shape \(0, 2\)"),
        (1.5, {}, r"not shape \(\)"),
        ({"a": TABLE}, {}, "column is 1-d"),
        ({"a": [1], "b": [1, 2]}, {}, "same length"),
        ({"2x": [1]}, {}, "would not read back"),
        ({"?": [1]}, {}, "would not read back"),
        ({"2024": [1]}, {}, "would not read back"),
        (TABLE, {"columns": ["a", "b"]}, "name for each column"),
    ],
)
def test_what_a_table_cannot_hold(folder, x, options, message):
    with pytest.raises(ValueError, match=message):
        tt.save(folder("x.csv"), x, **options)
    assert not folder.contents()
