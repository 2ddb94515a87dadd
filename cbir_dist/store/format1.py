"""Reading format 1, which had one descriptor and kept its segments inside the snapshot.

Its files are used as they are; only the snapshot's record is translated.
"""

import json
from typing import Any

from xxhash import xxh3_64_hexdigest

from cbir_dist.store.records import SIGNATURE, features_column


def translate(snapshot: dict[str, Any]) -> dict[str, Any]:
    """The content of a format 1 snapshot, as the fields of a `Snapshot`."""
    spec, model = snapshot["descriptor"], snapshot["model"]
    identity = json.dumps([model["file"]["checksum"], model["metric"]], sort_keys=True)
    model = model | {"id": xxh3_64_hexdigest(identity.encode())}
    descriptor = {name: snapshot[name] for name in ("fingerprint", "assets")}
    return snapshot | {
        "descriptors": [descriptor | {"spec": spec, "model": model}],
        "attributes": {SIGNATURE: "1"},
        "total": sum(s["images"] - s["deleted_images"] for s in snapshot["segments"]),
        "segments": [_segment(s, spec["name"], model["id"]) for s in snapshot["segments"]],
    }


def _segment(segment: dict[str, Any], descriptor: str, model: str) -> dict[str, Any]:
    columns = {
        features_column(descriptor): segment["features"] | {"version": segment["fingerprint"]},
        SIGNATURE: segment["signatures"] | {"version": "1"},
    }
    vectors = {descriptor: {"model": model, "arrays": segment["vectors"]}}
    return segment | {"columns": columns, "vectors": vectors if segment["vectors"] else {}}
