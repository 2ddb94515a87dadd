"""The shape at which a network sees an image. Workers that only feed a GPU need no more."""

import math
from dataclasses import dataclass

#: Longer images are squeezed, so that a strip is still a few patches across.
_MAX_ASPECT = 4


@dataclass(frozen=True)
class InputShape:
    size: int
    #: Set for a model that takes any grid of patches. DINOv2 ranks far better with the aspect kept.
    patch: int | None = None

    def __call__(self, height: int, width: int) -> tuple[int, int]:
        if self.patch is None:
            return self.size, self.size
        side = self.size / self.patch
        aspect = min(max(height, width) / min(height, width), _MAX_ASPECT)
        across = max(round(side / math.sqrt(aspect)), 1)
        along = max(int(side * side / across), across)
        short, long = across * self.patch, along * self.patch
        return (long, short) if height > width else (short, long)
