"""Trains a small convolutional network on a teletensor server.

    python train_convnet.py [ADDRESS] [--seed N]

The weights and the optimizer's state are variables on the server, and each step is one call of
one function. Nothing is read until the end, so a slow link costs only a few round trips.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits"
(E. Alpaydin and C. Kaynak, UCI Machine Learning Repository).
"""

import argparse
import time

import numpy as np
from sklearn.datasets import load_digits

import teletensor as tt
from teletensor import nn

EPOCHS, BATCH, RATE, MOMENTUM = 12, 50, 0.02, 0.9
TRAINING_ROWS = 1350  # of 1,797
STEPS = EPOCHS * TRAINING_ROWS // BATCH

Weights = dict[str, tt.TensorHandle]


def initial_weights(rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {
        "filters1": rng.normal(0, (2 / 9) ** 0.5, (3, 3, 1, 16)),
        "bias1": np.zeros(16),
        "filters2": rng.normal(0, (2 / 144) ** 0.5, (3, 3, 16, 32)),
        "bias2": np.zeros(32),
        "dense": np.zeros((4 * 4 * 32, 10)),
    }


def scores(weights: Weights, images: tt.TensorHandle) -> tt.TensorHandle:
    x = nn.relu(nn.conv2d(images, weights["filters1"], padding="SAME") + weights["bias1"])
    x = nn.relu(nn.conv2d(x, weights["filters2"], padding="SAME") + weights["bias2"])
    features = nn.max_pool(x, 2).reshape(len(images), -1)
    return nn.layer_norm(features) @ weights["dense"]


def loss(weights: Weights, images: tt.TensorHandle, labels: tt.TensorHandle) -> tt.TensorHandle:
    targets = nn.one_hot(labels, 10, on_value=0.91, off_value=0.01)  # smoothed, to overfit less
    return nn.softmax_cross_entropy(scores(weights, images), targets).mean()


def train(
    images: tt.TensorHandle, labels: tt.TensorHandle, rng: np.random.Generator
) -> tuple[Weights, tt.TensorHandle]:
    """Gradient descent with momentum. Returns the weights and the last batch's loss."""
    initial = initial_weights(rng)
    weights = {name: tt.Variable(x, np.float32) for name, x in initial.items()}
    velocities = {name: tt.Variable(0 * x, np.float32) for name, x in initial.items()}
    rate = tt.Variable(RATE, np.float32)

    @tt.function
    def step(rows: tt.TensorHandle) -> tt.TensorHandle:
        value, gradients = tt.value_and_grad(loss)(weights, images[rows], labels[rows])
        for name, velocity in velocities.items():
            velocity.assign(MOMENTUM * velocity + gradients[name])
            weights[name].assign_sub(rate * velocity)
        rate.assign_sub(RATE / STEPS)
        return value

    orders = [rng.permutation(TRAINING_ROWS) for _ in range(EPOCHS)]
    for rows in tt.asarray(np.reshape(orders, (STEPS, BATCH))):
        last_loss = step(rows)
    return weights, last_loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("address", nargs="?", help="with none, a private server is started")
    parser.add_argument("--seed", type=int, default=0, help="for the split, weights and batches")
    options = parser.parse_args()

    digits, rng = load_digits(), np.random.default_rng(options.seed)
    shuffled = rng.permutation(len(digits.target))
    with tt.connect(options.address) as ctx:
        trips_before, started = ctx.stats().round_trips, time.perf_counter()
        images = tt.asarray(digits.images[shuffled, :, :, None] / 16, np.float32)
        labels = tt.asarray(digits.target[shuffled])
        weights, last_loss = train(images[:TRAINING_ROWS], labels[:TRAINING_ROWS], rng)
        guesses = scores(weights, images[TRAINING_ROWS:]).argmax(axis=1)
        accuracy, last_loss = tt.resolve((guesses == labels[TRAINING_ROWS:]).mean(), last_loss)
        seconds, trips = time.perf_counter() - started, ctx.stats().round_trips - trips_before
    print(f"loss after {STEPS} steps: {last_loss:.3f}")
    print(f"accuracy on {len(guesses)} held-out images: {accuracy:.1%}")
    print(f"seconds: {seconds:.2f}")
    print(f"round trips: {trips}")


if __name__ == "__main__":
    main()
