"""Names for the arrays that pass between layers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float32]
Mask: TypeAlias = NDArray[np.bool_]
#: sRGB, shape (height, width, 3), C order.
Pixels: TypeAlias = NDArray[np.uint8]
