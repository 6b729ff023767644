"""What a release has stored of sparse arrays, interpolators, models and packs' ops still opens."""

import shutil

import numpy as np
import pytest

import teletensor as tt
from support import SAMPLES, Server


@pytest.fixture(scope="module")
def restored(tmp_path_factory):
    state = shutil.copytree(SAMPLES / "state_v3_packs", tmp_path_factory.mktemp("packs") / "state")
    with Server("--state-dir", str(state)) as server, tt.connect(server.url, name="kept") as ctx:
        yield ctx


def test_the_sample_of_scipys_objects_opens(restored):
    counts = restored["counts"].resolve()
    assert (type(counts).__name__, counts.toarray().tolist()) == ("csr_matrix", [[0, 2], [3, 0]])
    assert float(restored["spline"](1.5)) == pytest.approx(2.25)
    assert restored.execute("widen", np.array([0, 5, 0, 0]))[0].tolist() == [5, 5, 5, 0]


def test_the_sample_of_a_model_opens(restored):
    pytest.importorskip("onnxruntime")
    assert restored["model"](np.float32([1, 3])).tolist() == [2, 6]
