"""Changes to a loaded model that make it faster on a CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import kernel

#: AVX2 adds pairs of products in 16 bits, and 2 * 255 * 63 cannot overflow them.
_MAX_WEIGHT = 63
_ZERO = 128


def trim_dinov2(model: Any) -> None:
    """Drop work that cannot change the class token."""
    interpolate = model.embeddings.interpolate_pos_encoding
    positions: dict[tuple[int, int], Any] = {}

    def once_per_shape(tokens: Any, height: int, width: int) -> Any:
        if (height, width) not in positions:
            positions[height, width] = interpolate(tokens, height, width).contiguous()
        return positions[height, width]

    model.embeddings.interpolate_pos_encoding = once_per_shape
    # After the last attention, no token reaches the class token any more.
    model.encoder.layer[-1].mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])


def transpose_linear_layers(model: Any) -> None:
    """Store weights by input. BLAS repacks them for every image, and does so faster from there."""
    for layer in _linear_layers(model):
        layer.weight.data = layer.weight.data.T.contiguous().T


def quantise_linear_layers(model: Any) -> None:
    """Multiply in 8 bits with oneDNN, scaling each output's weights and each token apart.

    One scale for a whole tensor, as PyTorch's dynamic quantisation has, would be set by the few
    tokens of very high norm that vision transformers produce.
    """
    for layer in _linear_layers(model):
        layer.forward = _quantised_forward(layer.weight, layer.bias)


def _linear_layers(model: Any) -> list[Any]:
    return [layer for layer in model.modules() if type(layer) is torch.nn.Linear]


def _quantised_forward(weight: Any, bias: Any) -> Callable[..., Any]:
    weight_scales = weight.abs().amax(1).clamp_min(1e-20) / _MAX_WEIGHT
    codes = (weight / weight_scales[:, None]).round().to(torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(codes, None)
    weight_zeros = torch.zeros(len(weight), dtype=torch.long)
    bias = torch.zeros(len(weight)) if bias is None else bias

    def forward(values: Any) -> Any:
        rows = values.reshape(-1, values.shape[-1]).contiguous().numpy()
        row_codes, row_scales = map(torch.from_numpy, _quantise_rows(rows, rows.view(np.int32)))
        inputs = (row_codes, 1.0, _ZERO, packed, weight_scales, weight_zeros, None)
        products = torch.ops.onednn.qlinear_pointwise(
            *inputs, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul(bias, products, row_scales, out=products)
        return products.reshape(*values.shape[:-1], -1)

    return forward


@kernel
def _quantise_rows(rows: Floats, bits: Array) -> tuple[Array, Floats]:
    """`bits` is `rows` as integers, whose maximum vectorises where that of floats does not."""
    codes = np.empty(rows.shape, np.uint8)
    scales = np.empty((len(rows), 1), np.float32)
    for row in range(len(rows)):
        largest = np.int32(0)
        for column in range(rows.shape[1]):
            largest = max(largest, np.int32(bits[row, column] & 0x7FFFFFFF))
        scales[row, 0] = np.maximum(np.int32(largest).view(np.float32), 1e-20) / (_ZERO - 1)
        factor, offset = np.float32(1) / scales[row, 0], np.float32(_ZERO + 0.5)
        for column in range(rows.shape[1]):
            codes[row, column] = np.int32(rows[row, column] * factor + offset)
    return codes, scales
