"""The quantised network on ONNX Runtime. The graph is made here; an index supplies only numbers."""

import math
import os
from collections.abc import Iterator, Sequence

import numpy as np

from cbir_dist.arrays import Array, Floats, Pixels
from cbir_dist.descriptors.base import Assets
from cbir_dist.descriptors.hybrid.mobilenet import LAYERS, Layer
from cbir_dist.descriptors.hybrid.protobuf import Graph
from cbir_dist.descriptors.hybrid.quantisation import PIXEL_ZERO, SIGNED_ZERO


class Network:
    """Runs on the calling thread, one image at a time; batches are hardly faster."""

    def __init__(self, assets: Assets, layers: Sequence[str]) -> None:
        """`layers` names those to be read, each of which has a ReLU."""
        # Otherwise importing it starts to report usage to its makers.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(
            _model(assets, layers), options, providers=["CPUExecutionProvider"]
        )
        steps = {layer.name: arrays["steps"] for layer, arrays in layer_arrays(assets)}
        self._steps = [steps[name] for name in layers]

    def means(self, pixels: Pixels) -> list[Floats]:
        """For each layer, the mean of each channel over the image."""
        outputs = self._session.run(None, {Graph.INPUT: _four_channels(pixels)})
        return [
            output.sum(axis=(0, 1, 2), dtype=np.float32) * steps / math.prod(output.shape[:3])
            for output, steps in zip(outputs, self._steps, strict=True)
        ]


def layer_arrays(assets: Assets) -> Iterator[tuple[Layer, dict[str, Array]]]:
    """Each layer with its share of the flat arrays."""
    weight = channel = 0
    for layer in LAYERS:
        size = math.prod(layer.shape)
        arrays = {key: array[channel : channel + layer.outputs] for key, array in assets.items()}
        arrays["weights"] = assets["weights"][weight : weight + size].reshape(layer.shape)
        yield layer, arrays
        weight, channel = weight + size, channel + layer.outputs


def _model(assets: Assets, outputs: Sequence[str]) -> bytes:
    graph = Graph()
    one = graph.constant(np.array(1, np.float32))
    no_offset = graph.constant(np.array(0, np.int8))
    # A tensor goes to an operator as three inputs: its integers, their scale and their zero.
    pixel, unsigned, signed = (
        (one, graph.constant(np.array(zero, np.uint8))) for zero in (PIXEL_ZERO, 0, SIGNED_ZERO)
    )

    def convolve(source: Sequence[str], layer: Layer, arrays: Assets) -> tuple[str, ...]:
        coding = unsigned if layer.relu else signed  # unsigned integers stop at zero, as ReLU does
        result = graph.add(
            "QLinearConv",
            *source,
            arrays["weights"],
            arrays["scales"],
            no_offset,
            *coding,
            arrays["biases"],
            channels_last=1,
            group=layer.outputs if layer.depthwise else 1,
            pads=[layer.kernel // 2] * 4,
            strides=[layer.stride] * 2,
        )
        return result, *coding

    tensor: tuple[str, ...] = (Graph.INPUT, *pixel)
    results: dict[str, tuple[str, ...]] = {}
    for layer, arrays in layer_arrays(assets):
        tensor = convolve(tensor, layer, arrays)
        if layer.shortcut:  # its channels have other steps, which only a convolution can change
            identity = layer._replace(depthwise=True)
            rescaling = {
                "weights": np.ones(identity.shape, np.int8),
                "scales": arrays["shortcut_scales"],
                "biases": np.zeros(layer.outputs, np.int32),
            }
            shortcut = convolve(results[layer.shortcut], identity, rescaling)
            tensor = graph.add("QLinearAdd", *tensor, *shortcut, *signed), *signed
        results[layer.name] = tensor
    return graph.model([results[name][0] for name in outputs])


def _four_channels(pixels: Pixels) -> Array:
    """Shape (1, height, width, 4). A pixel moves as four bytes, of which the last is ignored."""
    height, width, _ = pixels.shape
    words = np.ndarray(height * width, np.uint32, pixels.tobytes() + b"\0", strides=(3,))
    return words.copy().view(np.uint8).reshape(1, height, width, 4)
