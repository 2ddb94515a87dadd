"""Descriptors by name, with their parameters checked."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from numbers import Integral, Real
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from cbir_dist.descriptors.base import Descriptor
from cbir_dist.errors import CbirError, NotAnIndexError, UsageError
from cbir_dist.locations import reason_of

#: For use without an index, where nothing can keep downloaded weights.
DEFAULT = "fusion"
ENTRY_POINT_GROUP = "cbir_dist.descriptors"
_BUILT_IN = {
    "cdh": "cbir_dist.descriptors.cdh:Cdh",
    "fusion": "cbir_dist.descriptors.fusion:Fusion",
    "hybrid": "cbir_dist.descriptors.hybrid:Hybrid",
    "hcs-1": "cbir_dist.descriptors.hcs:Hcs1",
    "hcs-2": "cbir_dist.descriptors.hcs:Hcs2",
    "hcs-3": "cbir_dist.descriptors.hcs:Hcs3",
    "hcs-4": "cbir_dist.descriptors.hcs:Hcs4",
    "dinov2": "cbir_dist.descriptors.dinov2:Dinov2",
    "siglip": "cbir_dist.descriptors.siglip:Siglip",
}
#: No choice for images, and so not among the names on offer.
_READY_MADE = {"vectors": "cbir_dist.descriptors.ready_made:ReadyMade"}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def descriptor_names() -> list[str]:
    return sorted({*_BUILT_IN, *entry_points(group=ENTRY_POINT_GROUP).names})


def canonical_name(name: str) -> str:
    """A name as typed, in the letter case that the descriptor itself uses."""
    return _descriptor_class(name).name


def parameter_names(name: str) -> list[str]:
    return [field.name for field in dataclasses.fields(_descriptor_class(name))]


def get_descriptor(name: str = DEFAULT, /, **parameters: Any) -> Descriptor:
    """A descriptor by name. Parameters may be given as text, as on the command line."""
    kind = _descriptor_class(name)
    types = get_type_hints(kind)
    known = parameter_names(name)
    if unknown := sorted(parameters.keys() - known):
        raise UsageError(
            f"{name} has no parameter {unknown[0]!r}; it has {', '.join(known) or 'none'}."
        )
    return kind(**{key: _convert(key, value, types[key]) for key, value in parameters.items()})


def descriptor_from_spec(spec: Mapping[str, Any]) -> Descriptor:
    """The descriptor that an index records, if this installation computes the same features."""
    installed = _descriptor_class(spec["name"]).version
    if installed != spec["version"]:
        raise NotAnIndexError(
            f"The index holds version {spec['version']} of {spec['name']} features and this "
            f"installation computes version {installed}; install the release that wrote it, or "
            f"run `cbir update INDEX --descriptor {spec['name']} --change-descriptor`."
        )
    return get_descriptor(spec["name"], **spec["parameters"])


def _descriptor_class(name: str) -> type[Descriptor]:
    if place := (_BUILT_IN | _READY_MADE).get(name.lower()):
        kind: type[Descriptor] = resolve_name(place)
        return kind
    return _installed_class(name, tuple(sys.path))


@lru_cache(maxsize=64)
def _installed_class(name: str, _import_path: tuple[str, ...]) -> type[Descriptor]:
    """Cached, since a search reads the metadata of every installed package."""
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        if entry.name.lower() == name.lower():
            return _plugin_class(entry)
    raise UsageError(
        f"There is no descriptor {name!r}; choose from {', '.join(descriptor_names())}, "
        "or install the package that provides it."
    )


def _plugin_class(entry: EntryPoint) -> type[Descriptor]:
    try:
        kind: type[Descriptor] = entry.load()
    except (ImportError, AttributeError) as error:
        raise CbirError(
            f"Cannot load the descriptor {entry.name} from {entry.value}: {reason_of(error)}; "
            "install its package again."
        ) from error
    # An index records the class's name, and finds the class again by it.
    if getattr(kind, "name", "").lower() != entry.name.lower():
        raise CbirError(
            f"{entry.value} is installed as the descriptor {entry.name} but has another name; "
            f'set name = "{entry.name}" in the class.'
        )
    return kind


def _convert(key: str, value: Any, annotation: Any) -> Any:
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    kind = next(kind for kind in kinds if kind is not NoneType)
    if kind not in _EXPECTED:
        raise CbirError(f"Parameter {key} is a {kind}; declare it as bool, int, float or str.")
    text = str(value).strip().lower()
    if NoneType in kinds and text == "none":
        return None
    with suppress(KeyError, ValueError):
        if kind is bool:
            return _BOOLEANS[text]
        if kind is int and isinstance(value, str | Integral):
            return int(text)
        if kind is float and isinstance(value, str | Real) and math.isfinite(float(text)):
            return float(text)
        if kind is str and value is not None:
            return str(value)
    raise UsageError(f"Parameter {key} must be {_EXPECTED[kind]}, not {value!r}.")
