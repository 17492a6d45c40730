"""Finds a client's images that do not belong with the public validation set.

A client's images are taken as a mixture: some like the validation images of their label, and some
from elsewhere. For texture features x and label y, the odds that an image is the client's rather
than the validation set's are then a_y + exp(w.x + b). An image is set aside where the second term
is three times the first, provided that the mixture predicts held-out images better than a_y alone.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dctn
from scipy.optimize import minimize
from scipy.special import expit

from clients.data.examples import Examples, Images, Indices
from clients.data.images import fit

Floats = NDArray[np.float64]

_LARGEST_SIDE = 32
_PENALTY = 4.0
_FOLDS = 4
_ODDS = 3.0
_USUAL = 0.97
"""An image set aside must be more foreign than this share of its class's trusted images."""
_EVIDENCE = 2.0
"""Standard errors by which the mixture must beat the plain model on held-out images."""
_LEAST_KEPT = 0.1
"""A client that would keep less than this is different rather than contaminated, and keeps all."""


class Screen:
    def __init__(self, validation: Examples) -> None:
        features = _features(validation)
        self.centre, self.spread = features.mean(axis=0), features.std(axis=0) + 1e-6
        self.features, self.labels = self._standardised(features), validation.labels

    def misfits(self, own: Examples) -> NDArray[np.bool_]:
        """Flag the images to set aside. Images of a class with no validation image all stay."""
        flags = np.zeros(len(own), dtype=bool)
        judged = np.isin(own.labels, self.labels)
        relevant = np.isin(self.labels, own.labels)
        if judged.sum() < _FOLDS:
            return flags
        features = self._standardised(_features(own[judged]))
        x = np.concatenate([features, self.features[relevant]])
        _, y = np.unique([*own.labels[judged], *self.labels[relevant]], return_inverse=True)
        is_own = np.arange(len(y)) < len(features)
        if not _is_mixed(x, y, is_own):
            return flags
        classes = y.max() + 1
        alike, foreign = _terms(_fit(x, y, is_own, classes), x, y)
        # Without this bound, the second term could take over a class that is merely distinctive.
        usual = np.array([np.quantile(foreign[~is_own & (y == n)], _USUAL) for n in range(classes)])
        threshold = np.maximum(alike + np.log(_ODDS), usual[y])
        flags[judged] = (foreign > threshold)[is_own]
        return flags if np.mean(~flags) >= _LEAST_KEPT else np.zeros_like(flags)

    def _standardised(self, features: Floats) -> Floats:
        scaled = ((features - self.centre) / self.spread).clip(-5, 5)
        return np.column_stack([scaled, np.ones(len(scaled))])


def _is_mixed(x: Floats, y: Indices, is_own: NDArray[np.bool_]) -> bool:
    """Whether the mixture predicts held-out images clearly better than a_y alone does."""
    classes, gains = y.max() + 1, np.empty(len(y))
    for fold in range(_FOLDS):
        held = np.arange(len(y)) % _FOLDS == fold
        theta = _fit(x[~held], y[~held], is_own[~held], classes)
        mixture = np.logaddexp(*_terms(theta, x[held], y[held]))
        plain = _plain_log_odds(y[~held], is_own[~held], classes)[y[held]]
        gains[held] = _losses(plain, is_own[held]) - _losses(mixture, is_own[held])
    return bool(gains.mean() > _EVIDENCE * gains.std() / np.sqrt(len(gains)))


def _fit(x: Floats, y: Indices, is_own: NDArray[np.bool_], classes: int) -> Floats:
    """Return w, b and log a, by penalised maximum likelihood."""
    width = x.shape[1]
    plain = _plain_log_odds(y, is_own, classes)

    def objective(theta: Floats) -> tuple[float, Floats]:
        alike, foreign = _terms(theta, x, y)
        log_odds = np.logaddexp(alike, foreign)
        error, share = expit(log_odds) - is_own, expit(foreign - alike)
        gradient: Floats = np.concatenate(
            [(error * share) @ x, np.bincount(y, error * (1 - share), classes)]
        )
        slopes = theta[: width - 1]
        gradient[: width - 1] += _PENALTY * slopes
        return _losses(log_odds, is_own).sum() + _PENALTY * slopes @ slopes / 2, gradient

    start = np.concatenate([np.zeros(width - 1), [plain.mean() - 2], plain])
    return minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x


def _terms(theta: Floats, x: Floats, y: Indices) -> tuple[Floats, Floats]:
    """Return log a_y and w.x + b for each image. The last column of `x` is the 1 that b scales."""
    w_and_b, log_a = np.split(theta, [x.shape[1]])
    return log_a[y], x @ w_and_b


def _plain_log_odds(y: Indices, is_own: NDArray[np.bool_], classes: int) -> Floats:
    own, public = (np.bincount(y[rows], minlength=classes) + 0.5 for rows in (is_own, ~is_own))
    return np.log(own / public)


def _losses(log_odds: Floats, is_own: NDArray[np.bool_]) -> Floats:
    return np.logaddexp(0, np.where(is_own, -log_odds, log_odds))


def _features(examples: Examples) -> Floats:
    if examples.are_images:
        return texture_features(examples.images)
    values = examples.inputs.reshape(len(examples), -1).astype(np.float64)
    # The squares let a linear score pick out both very low and very high values.
    return np.hstack([values, values**2])


def texture_features(images: Images) -> Floats:
    """Measure brightness, colour and energy by scale. These tell sources apart, not classes."""
    _, height, width, channels = images.shape
    shape = (channels, min(height, _LARGEST_SIDE), min(width, _LARGEST_SIDE))
    pixels = fit(images, shape) / 255
    if channels == 3:  # brightness, red against blue, green against purple
        pixels = pixels @ np.array([[1 / 3, 0.5, -0.25], [1 / 3, 0, 0.5], [1 / 3, -0.5, -0.25]])
    flat = pixels.reshape(len(pixels), -1, channels)
    mean = flat.mean(axis=1)
    centred = flat - mean[:, None]
    variances = np.linalg.eigvalsh(centred.transpose(0, 2, 1) @ centred / flat.shape[1])
    power = dctn(pixels, axes=(1, 2), norm="ortho") ** 2
    power[:, 0, 0] = 0
    for axis in (1, 2):
        side = power.shape[axis]
        bands = np.unique((np.array([0, 1 / 16, 3 / 16, 3 / 8, 5 / 8]) * side).astype(int))
        power = np.add.reduceat(power, bands, axis=axis)
    steps = [
        np.abs(np.diff(pixels[..., 0], axis=axis, append=pixels[..., 0].take([-1], axis)))
        for axis in (1, 2)
    ]
    parts = [
        mean,
        mean**2,
        np.quantile(flat[..., 0], [0.02, 0.25, 0.75, 0.98], axis=1).T,
        np.log(np.abs(variances) + 1e-6),
        np.log(power[..., 0] + 1e-4),
        np.log(power[..., 1:].sum(axis=1) + 1e-4),
        np.log(power[..., 1:].sum(axis=2) + 1e-4),
        *(np.log(np.quantile(step, [0.25, 0.6, 0.95], axis=(1, 2)).T + 2e-3) for step in steps),
    ]
    return np.column_stack([part.reshape(len(images), -1) for part in parts])
