"""Which descriptors a run uses: those of the index, with the changes that the request asks for."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xxhash import xxh3_128

from cbir_dist.descriptors import Assets, Descriptor, descriptor_from_spec, get_descriptor
from cbir_dist.descriptors.base import WeightsUnavailableError
from cbir_dist.descriptors.registry import canonical_name, parameter_names
from cbir_dist.errors import UsageError
from cbir_dist.indexing.request import Refit, Request
from cbir_dist.store import View
from cbir_dist.store.models import hash_of
from cbir_dist.store.records import DescriptorRecord, ModelRecord, Stored, features_column

#: A model is refitted once the changes since its fit pass this share of the images that it saw.
REFIT_SHARE = 0.1
_FALLBACK = (
    "%s. Building with fusion, which needs none and is less precise. To switch later, run "
    "`cbir update INDEX --descriptor hybrid --change-descriptor`, with `--param weights=FOLDER` "
    "if the hub is out of reach."
)


@dataclass(frozen=True)
class FeatureSpec:
    """A descriptor, and those of its files in the index that the run can keep."""

    descriptor: Descriptor
    fingerprint: str
    assets: Stored | None = None
    model: ModelRecord | None = None
    #: What `open_for_writing` is to store in place of the two above.
    new_assets: Assets | None = field(default=None, repr=False)
    model_source: View | None = field(default=None, repr=False)

    @property
    def column(self) -> str:
        return features_column(self.descriptor.name)

    def needs_fit(self, changes: int, refit: Refit) -> bool:
        if self.model is None or refit == "now":
            return True
        drifted = self.model.changes + changes > REFIT_SHARE * self.model.fitted_on
        return drifted and refit == "auto" and not self.model.pinned


def choose_specs(
    held: Sequence[DescriptorRecord], damaged: Collection[str], request: Request
) -> tuple[FeatureSpec, ...]:
    """The first is the default for queries."""
    if not (held or request.descriptor or request.model_from):
        try:
            return choose_specs(held, damaged, replace(request, descriptor="hybrid"))
        except WeightsUnavailableError as error:
            if "hybrid" in map(canonical_name, request.add_descriptors):
                raise
            logging.getLogger("cbir_dist").warning(_FALLBACK, str(error).partition("; ")[0])
            return choose_specs(held, damaged, replace(request, descriptor="fusion"))
    records = {record.name: record for record in held}
    names = _names(list(records), request)
    parameters = _parameters_by_name(names, request)
    named = {*parameters, *map(canonical_name, request.add_descriptors)}
    if request.descriptor or not named:  # or else the default keeps its weights, and needs no hub
        named.add(names[0])
    specs = []
    for name in names:
        record, given = records.get(name), parameters.get(name, {})
        if request.model_from is not None and name == names[0]:
            spec = _from_other_index(request.model_from, record, given, damaged)
        else:
            spec = _own(name, record, given, damaged, request.change_descriptor and name in named)
        replaces = record and spec.fingerprint != record.fingerprint
        if replaces and not (request.change_descriptor or records[name].assets.name in damaged):
            raise _unconfirmed(name)
        specs.append(spec)
    return tuple(specs)


def _names(held: list[str], request: Request) -> list[str]:
    """The default first. A new default replaces the old one, unless it is held or added too."""
    added = [canonical_name(name) for name in request.add_descriptors]
    default = request.descriptor and canonical_name(request.descriptor)
    if request.model_from is not None:
        if default not in (None, request.model_from.record.name):
            raise _own_descriptor()
        default = request.model_from.record.name
    dropped = {name.lower() for name in request.drop_descriptors}
    for name in dropped - {name.lower() for name in held}:
        canonical_name(name)  # one that is already gone is no mistake, but a misspelt one is
    if both := sorted(dropped & {name.lower() for name in (*added, default or "")}):
        raise UsageError(f"{both[0]} is both asked for and dropped; choose one of the two.")
    kept = [name for name in held if name.lower() not in dropped]
    if default and kept[:1] == held[:1] != [] and default not in (*held, *added):
        if not request.change_descriptor:
            raise _unconfirmed(held[0], "keep them and use --add-descriptor")
        del kept[0]
    first = [default] if default else []
    if not (names := list(dict.fromkeys(first + kept + added))):
        raise UsageError("An index needs a descriptor; give --add-descriptor NAME as well.")
    return names


def _parameters_by_name(names: list[str], request: Request) -> dict[str, dict[str, Any]]:
    """A key is NAME.KEY, or a plain KEY if only one of the default and the added has it."""
    flat = dict(request.params)
    for name, table in request.params.items():
        if isinstance(table, Mapping):  # as TOML reads NAME.KEY
            flat |= {f"{name}.{key}": value for key, value in flat.pop(name).items()}
    meant = list(dict.fromkeys([names[0], *map(canonical_name, request.add_descriptors)]))
    parameters: dict[str, dict[str, Any]] = {}
    for text, value in flat.items():
        prefix, _, key = text.rpartition(".")
        owners = [name for name in meant if key in parameter_names(name)] or names[:1]
        if prefix and not (owners := [name for name in names if name.lower() == prefix.lower()]):
            raise UsageError(f"Parameter {text} names no descriptor here: {', '.join(names)}.")
        if len(owners) > 1:
            choices = " or ".join(f"{name}.{key}" for name in owners)
            raise UsageError(f"Several descriptors have a parameter {key}; write {choices}.")
        parameters.setdefault(owners[0], {})[key] = value
    return parameters


def _own(
    name: str,
    record: DescriptorRecord | None,
    given: dict[str, Any],
    damaged: Collection[str],
    is_replaced: bool,
) -> FeatureSpec:
    """Parameters that the request leaves out keep the values that the index has.

    `is_replaced` says that the user has confirmed a change of this descriptor's features.
    """
    descriptor = get_descriptor(name, **(record.spec["parameters"] if record else {}) | given)
    if record is None:
        return _with_new_assets(descriptor, descriptor.create_assets())
    recorded = get_descriptor(name, **record.spec["parameters"]) if is_replaced else None
    recorded = recorded or descriptor_from_spec(record.spec)
    if _identity(descriptor, fitted=False) != _identity(recorded, fitted=False) and not is_replaced:
        raise _unconfirmed(name)
    same_model = _identity(descriptor, fitted=True) == _identity(recorded, fitted=True)
    model = record.model if same_model and record.model.file.name not in damaged else None
    if is_replaced or record.assets.name in damaged:
        spec = _with_new_assets(descriptor, descriptor.create_assets())
        if spec.fingerprint != record.fingerprint:
            return spec
        if record.assets.name in damaged:
            return FeatureSpec(descriptor, spec.fingerprint, None, model, spec.new_assets)
    return FeatureSpec(descriptor, record.fingerprint, record.assets, model)


def _from_other_index(
    other: View, record: DescriptorRecord | None, given: dict[str, Any], damaged: Collection[str]
) -> FeatureSpec:
    theirs = other.record
    descriptor = get_descriptor(theirs.name, **theirs.spec["parameters"] | given)
    if _identity(descriptor, fitted=True) != _identity(other.descriptor, fitted=True):
        raise _own_descriptor()
    has_it = record and record.model.pinned and record.model.id == theirs.model.id
    if record and has_it and not {record.assets.name, record.model.file.name} & {*damaged}:
        return FeatureSpec(descriptor, record.fingerprint, record.assets, record.model)
    return FeatureSpec(descriptor, theirs.fingerprint, new_assets=other.assets, model_source=other)


def _with_new_assets(descriptor: Descriptor, assets: Assets) -> FeatureSpec:
    fingerprint = hash_of(xxh3_128(), _identity(descriptor, fitted=False), assets)
    return FeatureSpec(descriptor, fingerprint, new_assets=assets)


def _identity(descriptor: Descriptor, fitted: bool) -> str:
    """All that decides the raw features; or, if `fitted`, the search vectors."""
    spec = descriptor.spec()
    for name in (*descriptor.runtime_parameters, *(() if fitted else descriptor.model_parameters)):
        spec["parameters"].pop(name, None)
    return json.dumps(spec, sort_keys=True)


def _own_descriptor() -> UsageError:
    return UsageError("A borrowed model brings its own descriptor; drop --descriptor and --param.")


def _unconfirmed(name: str, instead: str = "leave its parameters as they are") -> UsageError:
    return UsageError(
        f"The index holds {name} features, and replacing them means describing every image "
        f"again; confirm with --change-descriptor, or {instead}."
    )
