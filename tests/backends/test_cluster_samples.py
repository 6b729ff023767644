"""The table of samples on the cluster, with chunks so small that its arrays have several."""

import numpy as np
import pytest

pytest.importorskip("distributed")

import teletensor as tt
from support import DTYPES, EXHAUSTIVE, Server, compare
from support.cluster import DEVICE, Cluster
from support.op_samples import ROWS
from support.sample_inputs import LAYOUTS, check_all, evaluate, inputs_of
from teletensor_protocol import ops
from teletensor_protocol.ops.special import ufuncs
from teletensor_server.backends.chunked import kernels as on_graphs
from teletensor_server.backends.sources import kernels as on_sources

DISTRIBUTED = [
    name
    for name, op in ops.CATALOGUE.items()
    if name in ROWS and (on_sources.find(op) or on_graphs.find(op))
]
# One kernel serves all the ufuncs, so the short run takes the unusual ones and a few others.
UFUNCS = [op.name for op in ops.elementwise.BY_UFUNC.values()]
LEFT_OUT = set(UFUNCS) - {"add", "ceil", "divmod", "frexp", "pow", *UFUNCS[::12]}
SHORT_STEP = 8


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        Cluster(tmp_path_factory.mktemp("spill")) as cluster,
        Server("--cluster", cluster.address, "--cluster-chunk-size", "200") as running,
    ):
        yield running


@pytest.mark.parametrize("name", [x for x in DISTRIBUTED if EXHAUSTIVE or x not in LEFT_OUT])
def test_row_matches_numpy(ctx, name):
    def check(expression):
        position = ROWS[name].index(expression)
        turn = position + len(name)
        if not EXHAUSTIVE and position % SHORT_STEP != len(name) % min(len(ROWS[name]), SHORT_STEP):
            return
        layouts = LAYOUTS[turn % len(LAYOUTS)], LAYOUTS[(turn + 2) % len(LAYOUTS)]
        dtypes = [np.dtype(float), DTYPES[turn % len(DTYPES)]]
        for dtype in dtypes if EXHAUSTIVE else [dtypes[turn % 2]]:

            def compute(xp, dtype=dtype):
                return evaluate(expression, xp, inputs_of(expression, xp, dtype, layouts))

            with tt.device(DEVICE):
                compare(compute, exact=False, note=str(dtype))

    check_all(name, check)


@pytest.mark.parametrize("name", ["erf", "fresnel", "ber", "itstruve0"])  # the last in a child
def test_scipys_ufuncs(ctx, name):
    with tt.device(DEVICE):
        compare(lambda xp: ufuncs()[name](xp.linspace(0, 1, 60)), exact=False)
