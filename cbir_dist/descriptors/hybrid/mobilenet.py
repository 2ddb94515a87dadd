"""The convolutions of MobileNetV4-Conv-Small (Qin et al., 2024), without its classifier."""

from collections.abc import Iterator
from typing import NamedTuple


class Layer(NamedTuple):
    """A convolution and its batch normalisation."""

    #: As in timm, which calls the convolution ``NAME.conv``.
    name: str
    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    relu: bool = True
    #: Each channel is filtered alone.
    depthwise: bool = False
    #: The earlier layer whose output is added to this one's.
    shortcut: str | None = None

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Of the weights."""
        return self.outputs, 1 if self.depthwise else self.inputs, self.kernel, self.kernel


# Each inverted bottleneck: the kernels of its depthwise convolutions before and after the
# expansion (0 for none), and its expanded width. The first of a stage halves the image.
_STAGE_2 = ((5, 5, 192), (0, 3, 192), (0, 3, 192), (0, 3, 192), (0, 3, 192), (3, 0, 384))
_STAGE_3 = ((3, 3, 576), (5, 5, 512), (0, 5, 512), (0, 5, 384), (0, 3, 512), (0, 3, 512))


def _stage(
    number: int, inputs: int, outputs: int, blocks: tuple[tuple[int, int, int], ...]
) -> Iterator[Layer]:
    shortcut, stride = None, 2
    for index, (before, after, width) in enumerate(blocks):
        block = f"blocks.{number}.{index}"
        if before:
            yield Layer(f"{block}.dw_start", inputs, inputs, before, relu=False, depthwise=True)
        yield Layer(f"{block}.pw_exp", inputs, width)
        if after:
            yield Layer(f"{block}.dw_mid", width, width, after, stride, depthwise=True)
        yield Layer(f"{block}.pw_proj", width, outputs, relu=False, shortcut=shortcut)
        shortcut, stride, inputs = f"{block}.pw_proj", 1, outputs


LAYERS = (
    # ONNX Runtime's fast kernels read channels in fours, so the image has one more, of no weight.
    Layer("stem", 4, 32, 3, 2),
    Layer("blocks.0.0", 32, 32, 3, 2),
    Layer("blocks.0.1", 32, 32),
    Layer("blocks.1.0", 32, 96, 3, 2),
    Layer("blocks.1.1", 96, 64),
    *_stage(2, 64, 96, _STAGE_2),
    *_stage(3, 96, 128, _STAGE_3),
    Layer("blocks.4.0", 128, 960),
)
