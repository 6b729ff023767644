"""Encodes token sequences that are on the server with all-MiniLM-L6-v2, and searches the
embeddings. By turns over a slow link, and in onnxruntime and NumPy. Each side loads the model.
"""

import argparse
import os
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any

import harness  # first, since it limits BLAS's threads

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# isort: split
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import teletensor as tt

TIME_TARGET, TRIPS_TARGET, BYTES_TARGET = 1.1, 5, 1e6
QUERIES, K = 20, 10


def write(folder: Path, count: int, length: int) -> None:
    rng = np.random.default_rng(0)
    mask = np.arange(length) < rng.integers(length // 2, length + 1, (count, 1))
    np.save(folder / "ids.npy", rng.integers(1000, 30_000, (count, length)) * mask)
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder)


def similarities(encode: Any, ids: Any, batch: int) -> Any:
    """Of the first few sequences with all of them. It takes handles or arrays."""
    parts = []
    for start in range(0, len(ids), batch):
        tokens = ids[start : start + batch]
        mask = (tokens > 0).astype(np.int64)
        feeds = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
        weights = mask[:, :, None].astype(np.float32)
        mean = (encode(feeds) * weights).sum(axis=1) / weights.sum(axis=1)
        parts.append(mean / np.linalg.norm(mean, axis=1, keepdims=True))
    embeddings = np.concatenate(parts)
    return embeddings[:QUERIES] @ embeddings.T


def on_teletensor(batch: int) -> Any:
    scores = similarities(tt.load_model("data/model.onnx"), tt.load("data/ids.npy"), batch)
    return tt.resolve(*tt.top_k(scores, K))


def locally(folder: Path, batch: int) -> Any:
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", providers=["CPUExecutionProvider"]
    )
    ids = np.load(folder / "ids.npy")
    scores = similarities(lambda feeds: session.run(None, feeds)[0], ids, batch)
    best = np.argsort(-scores, axis=1, kind="stable")[:, :K]
    return np.take_along_axis(scores, best, axis=1), best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=int, default=10_000)
    parser.add_argument("--length", type=int, default=24, help="of each, in tokens")
    parser.add_argument("--batch", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name), args.sequences, args.length)
        with (
            harness.server("--root", f"data={folder}") as (_, address),
            harness.slow_link(address, 30, 3600) as (_, relay),
            tt.connect(relay) as ctx,
        ):
            ratios = []
            for _ in range(args.rounds):
                before = ctx.stats()
                seconds, ours = harness.timed(lambda: on_teletensor(args.batch))
                after = ctx.stats()
                trips = after.round_trips - before.round_trips - 1
                moved = after.bytes_sent + after.bytes_received
                moved -= before.bytes_sent + before.bytes_received
                print(
                    f"teletensor  {seconds:6.1f} s, {trips} round trips (at most {TRIPS_TARGET}), "
                    f"{moved / 1e6:.3f} MB (under {BYTES_TARGET / 1e6:.0f})"
                )
                local_seconds, theirs = harness.timed(lambda: locally(folder, args.batch))
                print(f"onnxruntime {local_seconds:6.1f} s")
                ratios.append(seconds / local_seconds)
                np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)
                assert (ours[1] == theirs[1]).mean() > 0.95  # near ties may swap
    print(f"median ratio {statistics.median(ratios):.2f} (target: at most {TIME_TARGET})")


if __name__ == "__main__":
    main()
