"""timm's weights as 8-bit integers, with no calibration images.

A batch normalisation records the mean and deviation of each channel that leaves it. Those give
each channel a range of its own, and tell what rounding the weights does to the next layer's mean
(Nagel et al., 2019). A channel's step, the value of one integer, is folded into the weights.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cbir_dist.arrays import Array
from cbir_dist.descriptors.hybrid.mobilenet import LAYERS, Layer

#: The integers that stand for zero in the image, and after a layer with no ReLU.
PIXEL_ZERO, SIGNED_ZERO = 116, 128
#: Without VNNI, x86 adds two products in 16 bits and saturates. 2 x 255 x 64 still fits, so every
#: processor gets the same sums. Depthwise kernels do not add in that way.
_LARGEST_WEIGHT, _LARGEST_DEPTHWISE_WEIGHT = 64, 127
_PIXEL_MEANS = 255 * np.array([0.485, 0.456, 0.406, 0])
_PIXEL_DEVIATIONS = 255 * np.array([0.229, 0.224, 0.225, 1])
_EPSILON = 1e-5
#: A channel's range, in deviations. Depthwise filters answer rarely and strongly.
_SIGNED_RANGE, _RELU_RANGE, _DEPTHWISE_RELU_RANGE = 4.5, 6, 10


class _Channels(NamedTuple):
    """What is known of a layer's output, a value for each channel."""

    means: Array
    variances: Array
    steps: Array


def quantised(tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Five flat arrays, in which the layers follow one another.

    A layer's integers are ``(weights * input + biases) * scales``, plus those of its shortcut
    times `shortcut_scales`. Times `steps`, they are the original network's values.
    """
    source = _Channels(
        (_PIXEL_MEANS - PIXEL_ZERO) / _PIXEL_DEVIATIONS, np.ones(4), 1 / _PIXEL_DEVIATIONS
    )
    known: dict[str, _Channels] = {}
    rows = []
    for layer in LAYERS:
        weights, biases, means, variances = _folded(layer, tensors)
        if layer is LAYERS[0]:  # the image comes with one zero for all colours
            weights = np.pad(weights, [(0, 0), (0, 1), (0, 0), (0, 0)])
            biases = biases - _weigh(layer, weights, source.means).sum(axis=(1, 2, 3))
        shortcut = known[layer.shortcut] if layer.shortcut else None
        result = known[layer.name] = _channels(layer, means, variances, shortcut)

        weights = _weigh(layer, weights, source.steps)
        largest = _LARGEST_DEPTHWISE_WEIGHT if layer.depthwise else _LARGEST_WEIGHT
        # The floor keeps a dead channel's bias within 32 bits.
        units = np.maximum(np.abs(weights).max(axis=(1, 2, 3)) / largest, 1e-6 * result.steps)
        exact = np.clip(weights / units[:, None, None, None], -largest, largest)
        integers = _rounded(exact)
        lost = _weigh(layer, exact - integers, source.means / source.steps).sum(axis=(1, 2, 3))
        rows.append(
            {
                "weights": integers.astype(np.int8).ravel(),
                "biases": np.round(biases / units + lost).astype(np.int32),
                "scales": (units / result.steps).astype(np.float32),
                "shortcut_scales": ((shortcut or result).steps / result.steps).astype(np.float32),
                "steps": result.steps.astype(np.float32),
            }
        )
        source = result
    return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}


def _folded(layer: Layer, tensors: Mapping[str, Array]) -> tuple[Array, Array, Array, Array]:
    """Weights and biases that include the normalisation, and their output's means and variances."""
    if layer is LAYERS[0]:
        convolution, norm = "conv_stem", "bn1"
    else:
        convolution = f"{layer.name}.conv"
        norm = f"{layer.name}.bn1" if layer.name[-1].isdigit() else f"{layer.name}.bn"
    gain, shift, mean, variance = (
        tensors[f"{norm}.{key}"].astype(np.float64)
        for key in ("weight", "bias", "running_mean", "running_var")
    )
    factors = gain / np.sqrt(variance + _EPSILON)
    weights = tensors[f"{convolution}.weight"] * factors[:, None, None, None]
    variances = factors**2 * variance
    # A channel that was quiet on the training images need not be so on others.
    return weights, shift - mean * factors, shift, np.maximum(variances, np.median(variances) / 16)


def _channels(
    layer: Layer, means: Array, variances: Array, shortcut: _Channels | None
) -> _Channels:
    deviations = np.sqrt(variances)
    if layer.relu:
        reach = _DEPTHWISE_RELU_RANGE if layer.depthwise else _RELU_RANGE
        steps = (np.maximum(means, 0) + reach * deviations) / 255
        z = means / deviations  # the mean of a normal distribution's positive part:
        positive = (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2
        means = means * positive + deviations * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    else:
        steps = (np.abs(means) + _SIGNED_RANGE * deviations) / 127
        if shortcut:
            means, variances = means + shortcut.means, variances + shortcut.variances
            steps = np.maximum(steps, (np.abs(means) + _SIGNED_RANGE * np.sqrt(variances)) / 127)
    # The finer a narrow channel's steps, the coarser the weights that read it, so share the loss.
    return _Channels(means, variances, steps * np.sqrt(np.sqrt(steps.max() / steps)))


def _weigh(layer: Layer, weights: Array, values: Array) -> Array:
    """Each weight times the value for the channel that it reads."""
    product: Array = weights * values.reshape((-1, 1, 1, 1) if layer.depthwise else (-1, 1, 1))
    return product


def _rounded(weights: Array) -> Array:
    """Each kernel keeps its sum, as neighbouring pixels are alike and their errors then cancel."""
    kernels = weights.reshape(*weights.shape[:2], -1)
    floors = np.floor(kernels)
    ranks = np.argsort(floors - kernels, kind="stable").argsort()
    integers: Array = floors + (ranks < np.round((kernels - floors).sum(axis=2, keepdims=True)))
    return integers.reshape(weights.shape)
