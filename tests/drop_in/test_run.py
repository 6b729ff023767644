"""`teletensor run` gives a script's own output, with its arrays on the server."""

import subprocess
import sys
from importlib import import_module

import pytest

SCRIPT = """
import json, multiprocessing, pickle, sys
import numpy as np
import numpy.linalg
import scipy.optimize, scipy.special
from numpy import zeros
from numpy.random import default_rng
from numpy.typing import NDArray
from beside import grid

def double(x: NDArray[np.float64]):
    return np.array(x) * 2

if __name__ == "__main__":
    np.random.seed(0)
    x = np.random.rand(40, 40) + default_rng(1).normal(size=40) + grid.ONES + zeros(40)
    print(sys.argv[1:], x, [x[0, :3], x.max()], f"{x.mean():.3f} {x[0, :2]!r}")
    print(json.dumps({"mean": x.mean()}), pickle.loads(pickle.dumps(x[1, :2])))
    print(numpy.linalg.norm(x).round(9), scipy.special.erf(x[0, :2]))
    print(scipy.optimize.minimize(lambda p: np.sum((p - np.array([1, 2])) ** 2), [0, 0]).x.round(3))
    local = scipy.special.softmax([1.0, 1.0])
    same = np.asarray(local)
    local[0], same[1] = 7, 8
    masked = np.ma.array(x)
    x[0, 0] = 9
    print(local, same, masked[0, 0])
    if sys.platform == "linux":
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(double, [x[0, :2], [1]]))
    kinds = [type(y).__name__ for y in (x, grid.ONES, scipy.special.softmax([1.0]))]
    print(*kinds, file=open("kinds", "w"))
    sys.exit(3)
"""


def start(folder, *command):
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=100)
    return run.returncode, run.stdout, run.stderr


@pytest.fixture
def teletensor_run(tmp_path, server):
    command = sys.executable, "-m", "teletensor_server"  # this installation's, as the client is
    return lambda *args: start(tmp_path, *command, "run", "--address", server.url, *args)


def test_a_script_prints_what_it_prints_with_numpy(tmp_path, teletensor_run):
    (tmp_path / "app/beside").mkdir(parents=True)
    (tmp_path / "app/beside/grid.py").write_text("import numpy\nONES = numpy.ones(40)")
    (tmp_path / "app/main.py").write_text(SCRIPT)
    arguments = "app/main.py", "--help", "a b", "--", "--address"
    expected = start(tmp_path, sys.executable, *arguments)
    assert expected[0] == 3, expected
    assert teletensor_run(*arguments)[:2] == expected[:2]
    assert (tmp_path / "kinds").read_text() == "TensorHandle TensorHandle ndarray\n"


@pytest.mark.large
def test_a_script_that_uses_pandas_gets_numpys_own_scalars(tmp_path, teletensor_run):
    pytest.importorskip("pandas")
    lines = ["import numpy as np, pandas as pd", "x = np.arange(4.0)"]
    lines += ["table = pd.DataFrame({'m': [x.mean(), np.max(x), x[1], x @ x, np.add.reduce(x)]})"]
    lines += ["print(table, table.dtypes, table.iloc[x.argmax()], type(x.sum()))"]
    (tmp_path / "a.py").write_text("\n".join(lines))
    status, output, _ = teletensor_run("a.py")
    assert (status, output) == (0, start(tmp_path, sys.executable, "a.py")[1])


SCIPY_SCRIPT = """
import numpy as np
import scipy, scipy as sp
import scipy.ndimage as ndi
import scipy.sparse.linalg, scipy.stats.qmc
from scipy import signal, stats
from scipy.signal import welch
from scipy.signal.windows import hann
from scipy.spatial import KDTree
from scipy.special import *
from scipy._lib import _util
from beside import cdist

x = np.linspace(0.1, 0.9, 16).reshape(4, 4)
served = [ndi.laplace, sp.linalg.expm, signal.hilbert, softmax]
print([f(x).round(6) for f in (*served, erfinv)], cdist(x, x).round(6))
print(hann(3), KDTree(x).n, stats.norm.cdf(0), scipy.__version__)
served += [welch, scipy.sparse.linalg.cg, cdist, scipy.spatial.distance.pdist]
own = [hann, KDTree, stats.qmc.Sobol, roots_legendre, stats._stats_py.special.softmax]
homes = [{f.__module__.partition(".")[0] for f in fs} for fs in (served, own)]
print(*homes, type(erfinv(x)).__name__, file=open("homes", "w"))
"""


@pytest.mark.large
def test_a_scripts_scipy_is_served_in_any_spelling(tmp_path, teletensor_run):
    (tmp_path / "beside.py").write_text("from scipy.spatial.distance import cdist")
    (tmp_path / "a.py").write_text(SCIPY_SCRIPT)
    expected = start(tmp_path, sys.executable, "a.py")
    assert expected[0] == 0, expected
    assert teletensor_run("a.py")[:2] == expected[:2]
    assert (tmp_path / "homes").read_text() == "{'teletensor'} {'scipy'} TensorHandle\n"


@pytest.mark.parametrize("name", ["stats.qmc", "signal.windows", "spatial.transform", "fft"])
def test_a_module_that_is_not_served_is_scipys_own(name):
    assert import_module(f"teletensor.scipy.{name}") is import_module(f"scipy.{name}")
    with pytest.raises(ModuleNotFoundError):
        import_module(f"teletensor.scipy.{name}.nothing")


def test_a_failure_ends_the_script_with_its_own_line_even_if_nothing_reads_it(
    tmp_path, teletensor_run
):
    (tmp_path / "a.py").write_text("import numpy as np\nx = np.linalg.inv(np.zeros((2, 2)))")
    status, _, errors = teletensor_run("a.py")
    assert status == 1 and "Singular" in errors and "a.py:2" in errors and "File" not in errors


def test_a_missing_script_is_named(teletensor_run):
    assert teletensor_run("no.py") == (
        1,
        "",
        "teletensor: cannot open 'no.py': No such file or directory\n",
    )
