"""The notebooks in examples/ run on a real kernel, and show what they say that they show."""

import contextlib
import os
import re
import signal

import pytest

from support import ROOT
from support.kernels import execute

pytestmark = pytest.mark.large


def text_of(name, folder):
    pytest.importorskip("sklearn")
    notebook = execute(ROOT / f"examples/{name}.ipynb", folder)
    outputs = [x for cell in notebook.cells for x in cell.get("outputs", [])]
    text = "\n".join(x.get("text") or x["data"]["text/plain"] for x in outputs)
    assert "Warning" not in text
    assert all(path.name.startswith(("IPYTHON", "JUPYTER")) for path in folder.iterdir())
    return text


def test_the_tour(tmp_path):
    text = text_of("1_tour", tmp_path)
    assert re.findall(r"(\d+) round trip", text) == ["300", "1"]
    assert all(
        x in text
        for x in ("shape=(1000, 1000)", "Preview", "Singular matrix", "def energy(", "only Out[")
    )


def test_the_analysis(tmp_path):
    pytest.importorskip("xarray")
    text = text_of("2_analysis", tmp_path)
    assert text.count("<Figure") == 1
    # The climatology takes up the ninth of the trend that lies within a year.
    assert float(re.search(r"mean trend: (\S*)", text)[1]) == pytest.approx(0.3 * 8 / 9, abs=0.01)
    files, moved = map(float, re.findall(r"(?:files|moved): ([\d.]+) MB", text))
    assert moved < files / 100
    assert int(re.search(r"MB, in (\d+) round trips", text)[1]) <= 15


def test_the_training(tmp_path):
    (tmp_path / "rehearsal_state").mkdir()
    (tmp_path / "rehearsal_state/url").write_text(f"unix:{tmp_path}/gone")  # as after a reboot
    try:
        text = text_of("3_training", tmp_path)
    finally:
        with contextlib.suppress(OSError):
            os.kill(int((tmp_path / "rehearsal_state/pid").read_text()), signal.SIGKILL)
    assert "Job 'train': done" in text and "loss: " in text
    assert float(re.search(r"6000 steps, accuracy on held-out digits: (.*)%", text)[1]) > 88
