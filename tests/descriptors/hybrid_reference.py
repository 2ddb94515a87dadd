"""Two references for `hybrid`'s network: whole numbers in NumPy, and timm itself.

timm needs a torchvision that matches PyTorch, so its outputs are recorded. Where it is installed,
`python -m tests.descriptors.hybrid_reference` records them again.
"""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from skimage import data

from cbir_dist.descriptors.hybrid.network import layer_arrays
from cbir_dist.descriptors.hybrid.quantisation import PIXEL_ZERO, SIGNED_ZERO
from cbir_dist.descriptors.hybrid.weights import COMMIT, REPOSITORY

RECORDED = Path(__file__).with_name("timm_means.npz")
MODULES = ("blocks.3.0.dw_mid", "blocks.4.0")


def photographs():
    """Of 112 x 176 pixels."""
    wholes = (getattr(data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket"))
    return [
        whole[40:264, 40:392].reshape(112, 2, 176, 2, 3).mean(axis=(1, 3)).astype(np.uint8)
        for whole in wholes
    ]


def integer_means(assets, pixels):
    """The mean of each layer's channels, with sums that cannot saturate."""

    def to_bytes(values, zero):
        return np.clip(np.round(values), -zero, 255 - zero).astype(np.float32)

    values = np.pad(pixels.astype(float) - PIXEL_ZERO, [(0, 0), (0, 0), (0, 1)])
    outputs, means = {}, {}
    for layer, arrays in layer_arrays(assets):
        padded = np.pad(values, [(layer.kernel // 2,) * 2] * 2 + [(0, 0)])
        windows = sliding_window_view(padded, layer.shape[2:], (0, 1))
        windows, weights = (
            windows[:: layer.stride, :: layer.stride],
            arrays["weights"].astype(float),
        )
        if layer.depthwise:
            sums = (windows * weights[:, 0]).sum(axis=(3, 4))
        else:
            sums = np.tensordot(windows, weights, [(2, 3, 4), (1, 2, 3)])
        scaled = (sums + arrays["biases"]).astype(np.float32) * arrays["scales"]
        values = to_bytes(scaled, 0 if layer.relu else SIGNED_ZERO)
        if layer.shortcut:
            shortcut = to_bytes(outputs[layer.shortcut] * arrays["shortcut_scales"], SIGNED_ZERO)
            values = to_bytes(values + shortcut, SIGNED_ZERO)
        outputs[layer.name] = values
        means[layer.name] = values.mean(axis=(0, 1)) * arrays["steps"]
    return means


def record():
    import timm
    import torch

    model, means = timm.create_model(f"hf-hub:{REPOSITORY}@{COMMIT}", pretrained=True).eval(), {}
    for name in MODULES:
        model.get_submodule(name).register_forward_hook(
            lambda _, __, output, name=name: means.update({name: output.mean((2, 3)).half()})
        )
    images = (np.array(photographs()) / 255 - model.default_cfg["mean"]) / model.default_cfg["std"]
    with torch.no_grad():
        model(torch.tensor(images, dtype=torch.float32).permute(0, 3, 1, 2))
    np.savez_compressed(RECORDED, **{name: value.numpy() for name, value in means.items()})


if __name__ == "__main__":
    record()
