"""Trains a convolutional classifier on scikit-learn's 8 by 8 images of handwritten digits.

With --checkpoint, the weights, batch statistics, optimiser and random streams are saved after every epoch. Stop the
program at any moment and run the same command again: it goes on from there, and ends with the same weights.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import gradix as gx
import gradix_nn as nnx
from gradix_nn import checkpoint, optim

BATCH = 32

Examples = tuple[np.ndarray, np.ndarray]


class Classifier(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.conv1 = nnx.Conv(1, 16, (3, 3), use_bias=False, rngs=rngs)
        self.norm1 = nnx.BatchNorm(16, momentum=0.9, rngs=rngs)
        self.conv2 = nnx.Conv(16, 32, (3, 3), use_bias=False, rngs=rngs)
        self.norm2 = nnx.BatchNorm(32, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.25, rngs=rngs)
        self.head = nnx.Linear(4 * 4 * 32, 10, rngs=rngs)

    def __call__(self, images: gx.Array) -> gx.Array:
        x = nnx.relu(self.norm1(self.conv1(images)))
        x = nnx.max_pool(nnx.relu(self.norm2(self.conv2(x))), (2, 2), strides=(2, 2))
        return self.head(self.dropout(x.reshape(len(x), -1)))


def load_examples() -> tuple[Examples, Examples]:
    """Three quarters to train on, and a quarter that is held out."""
    digits = load_digits()
    images, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target.astype(np.int32)
    train, test = train_test_split(np.arange(len(labels)), test_size=0.25, stratify=labels, random_state=0)
    return (images[train], labels[train]), (images[test], labels[test])


@nnx.jit
def train_step(model: Classifier, optimizer: nnx.Optimizer, images: gx.Array, labels: gx.Array) -> gx.Array:
    def loss_of(model: Classifier) -> gx.Array:
        return optim.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


@nnx.jit
def accuracy(model: Classifier, images: gx.Array, labels: gx.Array) -> gx.Array:
    frozen = nnx.view(model, deterministic=True, use_running_average=True)
    return (frozen(images).argmax(-1) == labels).mean()


class Training:
    """All that changes during a run, and so all that a checkpoint must hold."""

    def __init__(self, examples: Examples, epochs: int, seed: int) -> None:
        self.examples, self.steps, self.settings = examples, len(examples[0]) // BATCH, dict(epochs=epochs, seed=seed)
        self.rngs = nnx.Rngs(seed)
        self.model = Classifier(self.rngs)
        schedule = optim.cosine_decay_schedule(3e-3, epochs * self.steps)
        self.optimizer = nnx.Optimizer(self.model, optim.adamw(schedule), wrt=nnx.Param)
        self.state = {"model": self.model, "optimizer": self.optimizer, "rngs": self.rngs}

    @property
    def epochs_done(self) -> int:
        return int(self.optimizer.step[...]) // self.steps

    def save(self, path: Path) -> None:
        checkpoint.save(path, self.state, metadata=self.settings)

    def resume(self, path: Path) -> None:
        if (saved := checkpoint.read_metadata(path)) != self.settings:
            raise checkpoint.CheckpointError(f"{path} is from a run with {saved}, not {self.settings}.")
        checkpoint.load(path, self.state)

    def remaining_epochs(self) -> Iterator[float]:
        """Trains for one epoch at a time, and yields its mean loss."""
        images, labels = self.examples
        while self.epochs_done < self.settings["epochs"]:
            batches = np.asarray(self.rngs.permutation(len(labels)))[: self.steps * BATCH].reshape(-1, BATCH)
            yield float(np.mean([train_step(self.model, self.optimizer, images[at], labels[at]) for at in batches]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from if it exists")
    parser.add_argument("--epochs", type=int, default=10, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    options = parser.parse_args()
    if options.epochs < 1 or not 0 <= options.seed < 2**31:
        parser.error("--epochs must be at least 1, and --seed from 0 to 2**31 - 1")

    train, test = load_examples()
    training = Training(train, options.epochs, options.seed)
    try:
        if options.checkpoint and options.checkpoint.exists():
            training.resume(options.checkpoint)
        with tqdm(training.remaining_epochs(), total=options.epochs, initial=training.epochs_done, unit="epoch") as bar:
            for loss in bar:
                bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
                if options.checkpoint:
                    training.save(options.checkpoint)
    except (OSError, checkpoint.CheckpointError) as error:
        sys.exit(f"Cannot use the checkpoint: {error}")
    print(f"Accuracy on {len(test[1])} held-out images: {float(accuracy(training.model, *test)):.2%}")


if __name__ == "__main__":
    main()
