"""Arithmetic on logits, whose last axis is the class."""

import numpy as np
from numpy.typing import NDArray

from strategies.arrays import Vector


def finite(logits: Vector) -> Vector:
    """A diverged model overflows. It is then simply wrong, and must not break the arithmetic."""
    return np.nan_to_num(logits).clip(-1e30, 1e30)


def centred(logits: Vector) -> Vector:
    """Less each example's mean, which softmax ignores, and each class's, which is only a bias."""
    logits = logits - logits.mean(axis=-1, keepdims=True)
    return logits - logits.mean(axis=-2, keepdims=True)


def log_softmax(logits: Vector) -> Vector:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def softmax(logits: Vector) -> Vector:
    return np.exp(log_softmax(logits))


def cross_entropy(logits: Vector, labels: NDArray[np.int64]) -> Vector:
    """The loss on each image."""
    return -log_softmax(logits)[..., np.arange(len(labels)), labels]


def calibration_bias(logits: Vector, labels: NDArray[np.int64]) -> Vector:
    """One bias a class, with which the mean prediction equals the labels' class shares.

    A class with no validation image says nothing about itself, and keeps a bias of zero.
    """
    counts = np.bincount(labels, minlength=logits.shape[1])
    seen = counts > 0
    shares = counts[seen] / len(labels)
    # Sinkhorn's scaling: exponentials once, then two matrix-vector products an iteration.
    odds = np.maximum(softmax(logits[:, seen].astype(np.float64)), 1e-100)
    scale = np.ones(len(shares))
    for _ in range(500):
        ratio = shares * len(labels) / (scale * ((1 / (odds @ scale)) @ odds))
        scale *= ratio
        if np.abs(ratio - 1).max() < 1e-6:
            break
    bias = np.zeros(len(counts))
    bias[seen] = np.log(scale) - np.log(scale).mean()
    return bias
