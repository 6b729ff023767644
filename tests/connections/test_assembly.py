"""The thread that readies a download's memory never overwrites what has arrived."""

import threading

import numpy as np

import teletensor as tt
from teletensor_protocol import chunks, specs


def test_touching_meets_the_data_anywhere(monkeypatch):
    monkeypatch.setattr(chunks, "_TOUCH_BYTES", 1 << 16)
    monkeypatch.setattr(chunks, "_PAGE_BYTES", 1)
    data, rng = np.full(1 << 22, 255, np.uint8), np.random.default_rng(0)
    for step in rng.integers(1 << 12, 1 << 19, 50).tolist():
        assembly = chunks.Assembly(specs.spec_of(data, data.dtype))
        thread = threading.Thread(target=assembly.touch_pages, args=[lambda: True])
        thread.start()
        for start in range(0, len(data), step):
            assembly.write(start, data[start : start + step].data)
        thread.join()
        assert assembly.array().all()


def test_a_large_download(ctx):
    assert (tt.full(40 << 20, 255, dtype=np.uint8).resolve() == 255).all()
