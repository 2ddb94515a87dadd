"""How a run describes images: the descriptor and assets, and whether they may replace the old."""

import json
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_128

from cbir_dist.descriptors import Assets, Descriptor, get_descriptor
from cbir_dist.descriptors.registry import DEFAULT
from cbir_dist.errors import UsageError
from cbir_dist.indexing.request import Request
from cbir_dist.store import View


@dataclass(frozen=True, eq=False)
class Recipe:
    descriptor: Descriptor
    assets: Assets

    @property
    def fingerprint(self) -> str:
        """A hash of everything that decides an image's raw features."""
        digest = xxh3_128(_extraction_spec(self.descriptor).encode())
        for name, array in sorted(self.assets.items()):
            digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
            digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()


def choose_recipe(request: Request, current: View | None, assets_damaged: bool) -> Recipe:
    """The index's own recipe unless the request says otherwise; another one only if confirmed."""
    if lender := request.model_from:
        recipe = Recipe(lender.descriptor, lender.assets)
        if _requested_descriptor(request, lender) != lender.descriptor:
            raise UsageError(
                "A borrowed model brings its own descriptor; drop --descriptor and --param."
            )
    elif current is None or request.change_descriptor:
        descriptor = _requested_descriptor(request, current)
        recipe = Recipe(descriptor, descriptor.create_assets())
    else:
        descriptor = _requested_descriptor(request, current)
        if _extraction_spec(descriptor) != _extraction_spec(current.descriptor):
            raise _unconfirmed(current)
        recipe = Recipe(
            descriptor, descriptor.create_assets() if assets_damaged else current.assets
        )
    changes = current is not None and recipe.fingerprint != current.snapshot.fingerprint
    if current is not None and changes and not (request.change_descriptor or assets_damaged):
        raise _unconfirmed(current)
    return recipe


def _requested_descriptor(request: Request, current: View | None) -> Descriptor:
    """Parameters that the request leaves out keep the values that the index has."""
    recorded = current.snapshot.descriptor if current else {}
    name = (request.descriptor or recorded.get("name", DEFAULT)).lower()
    kept = recorded["parameters"] if name == recorded.get("name") else {}
    return get_descriptor(name, **kept | request.params)


def _extraction_spec(descriptor: Descriptor) -> str:
    spec = descriptor.spec()
    for name in descriptor.model_parameters:
        del spec["parameters"][name]
    return json.dumps(spec, sort_keys=True)


def _unconfirmed(current: View) -> UsageError:
    return UsageError(
        f"The index holds {current.snapshot.descriptor['name']} features, and other ones mean "
        "describing every image again; confirm with --change-descriptor, or use a new index."
    )
