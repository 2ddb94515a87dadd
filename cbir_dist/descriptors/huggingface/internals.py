"""Every use of PyTorch's and transformers' internals: changes that make a model smaller or faster.

pyproject.toml bounds the versions of both. The tests compare each change with the unchanged model.
"""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import kernel

#: AVX2 adds pairs of products in 16 bits, and 2 * 255 * 63 cannot overflow them.
_MAX_WEIGHT = 63
_ZERO = 128


def without(kind: Any, part: str) -> Any:
    """The model class less one attribute, such as `text_model`, whose weights are then not read."""

    def initialise(self: Any, *arguments: Any, **options: Any) -> None:
        kind.__init__(self, *arguments, **options)
        if hasattr(self, part):
            delattr(self, part)

    # transformers looks up what a class supports by its name and module.
    return type(kind.__name__, (kind,), {"__init__": initialise, "__module__": kind.__module__})


def resize_siglip(model: Any, size: int) -> None:
    """Give each patch of another input size the nearest learned position.

    Interpolating between positions, as transformers does, gives vectors that the model never saw,
    and features that are further from those at its own size.
    """
    embeddings = model.vision_model.embeddings
    learned, side = embeddings.image_size // embeddings.patch_size, size // embeddings.patch_size
    nearest = (2 * torch.arange(side) + 1) * learned // (2 * side)
    embeddings.position_ids = (nearest[:, None] * learned + nearest).reshape(1, -1)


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


def has_fast_int8() -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and torch.backends.mkldnn.is_available()


def quantise_linear_layers(model: Any) -> None:
    """Multiply in 8 bits with oneDNN, scaling each output's weights and each token apart.

    One scale for a whole tensor, as PyTorch's dynamic quantisation has, would be set by the few
    tokens of very high norm that vision transformers produce.
    """
    for layer in _linear_layers(model):
        layer.forward = _quantised_forward(layer.weight, layer.bias)


def quantise_siglip(model: Any) -> None:
    """Like `quantise_linear_layers`, with fewer and larger steps in each layer of the encoder."""
    if model.config.vision_config.hidden_act == "gelu_pytorch_tanh":
        for layer in model.vision_model.encoder.layers:
            layer.forward = _quantised_siglip_layer(layer)
            del layer.self_attn, layer.mlp
    quantise_linear_layers(model)


def _linear_layers(model: Any) -> list[Any]:
    return [layer for layer in model.modules() if type(layer) is torch.nn.Linear]


def _quantised_siglip_layer(layer: Any) -> Callable[..., Any]:
    attention, heads = layer.self_attn, layer.self_attn.num_heads
    parts = attention.q_proj, attention.k_proj, attention.v_proj
    project = _quantised_forward(
        torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])
    )
    mix, widen, narrow = (
        _quantised_forward(part.weight, part.bias)
        for part in (attention.out_proj, layer.mlp.fc1, layer.mlp.fc2)
    )

    def forward(tokens: Any, *_: Any, **__: Any) -> Any:
        projected = project(layer.layer_norm1(tokens)).unflatten(-1, (3, heads, -1))
        attended = scaled_dot_product_attention(*projected.permute(2, 0, 3, 1, 4))
        tokens = mix(attended.transpose(1, 2).flatten(2)).add_(tokens)
        hidden = widen(layer.layer_norm2(tokens))
        _apply_gelu(hidden.view(-1).numpy())
        return narrow(hidden).add_(tokens)

    return forward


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


@kernel(fastmath={"contract"})
def _apply_gelu(values: Floats) -> None:
    """GELU in its tanh form, in place. Lambert's continued fraction gives tanh to within 1e-4."""
    f = np.float32
    for i in range(len(values)):
        x = values[i]
        y = x * (f(0.7978845608) + f(0.0356774081) * x * x)
        y = min(max(y, f(-4.9718)), f(4.9718))  # where the fraction reaches 1
        square = y * y
        above = f(135135) + square * (f(17325) + square * (f(378) + square))
        below = f(135135) + square * (f(62370) + square * (f(3150) + square * f(28)))
        values[i] = f(0.5) * x * (f(1) + y * above / below)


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
