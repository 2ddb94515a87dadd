"""As much of the ONNX file format as the network needs. The `onnx` package is large and slow to
import. Field numbers are those of onnx.proto.
"""

from collections.abc import Sequence

from cbir_dist.arrays import Array

#: ONNX Runtime's own operators, which take images with their channels last.
_DOMAIN = "com.microsoft"
_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6}
_INT, _INTS = 2, 7
_IR_VERSION, _OPSET = 8, 13


class Graph:
    """Operators from one uint8 tensor of any shape, named `INPUT`, to others."""

    INPUT = "input"

    def __init__(self) -> None:
        self._fields: list[tuple[int, bytes]] = []

    def add(self, operator: str, *inputs: str | Array, **attributes: int | list[int]) -> str:
        """The name of the result. An input is an earlier result's name, or a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"result{len(self._fields)}"
        node = _message(
            *((1, name) for name in names),
            (2, output),
            (4, operator),
            *((5, _attribute(key, value)) for key, value in attributes.items()),
            (7, _DOMAIN),
        )
        self._fields.append((1, node))
        return output

    def constant(self, array: Array) -> str:
        name = f"constant{len(self._fields)}"
        shape = ((1, length) for length in array.shape)
        tensor = _message(*shape, (2, _TYPES[array.dtype.name]), (8, name), (9, array.tobytes()))
        self._fields.append((5, tensor))
        return name

    def model(self, outputs: Sequence[str]) -> bytes:
        ends = (11, _uint8_tensor(self.INPUT)), *((12, _uint8_tensor(name)) for name in outputs)
        return _message(
            (1, _IR_VERSION),
            (7, _message(*self._fields, (2, "network"), *ends)),
            (8, _message((2, _OPSET))),
            (8, _message((1, _DOMAIN), (2, 1))),
        )


def _attribute(name: str, value: int | list[int]) -> bytes:
    if isinstance(value, int):
        return _message((1, name), (3, value), (20, _INT))
    return _message((1, name), *((8, item) for item in value), (20, _INTS))


def _uint8_tensor(name: str) -> bytes:
    return _message((1, name), (2, _message((1, _message((1, _TYPES["uint8"]))))))


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    pieces = []
    for number, value in fields:
        if isinstance(value, int):
            pieces += [_varint(number << 3), _varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            pieces += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(pieces)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
