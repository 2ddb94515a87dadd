"""Find images that look like a given one, among millions.

Each name is imported on first use, so that importing the package loads no heavy library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cbir_dist.errors import CbirError
from cbir_dist.version import __version__

if TYPE_CHECKING:
    from cbir_dist.api.analyses import Audit, Diff
    from cbir_dist.api.describe import describe
    from cbir_dist.api.duplicates import Duplicates
    from cbir_dist.api.image_table import ImageTable
    from cbir_dist.api.index import Index, open_index
    from cbir_dist.api.job import run_job
    from cbir_dist.api.maintenance import move_source, remove_source, rollback, vacuum, verify
    from cbir_dist.api.results import Hit, Results
    from cbir_dist.api.writing import build, update
    from cbir_dist.indexing.report import Report

_HOMES = {
    "api.describe": ["describe"],
    "api.duplicates": ["Duplicates"],
    "api.image_table": ["ImageTable"],
    "api.index": ["Index", "open_index"],
    "api.job": ["run_job"],
    "api.maintenance": ["move_source", "remove_source", "rollback", "vacuum", "verify"],
    "api.analyses": ["Audit", "Diff"],
    "api.results": ["Hit", "Results"],
    "api.writing": ["build", "update"],
    "indexing.report": ["Report"],
}
__all__ = [
    "Audit",
    "CbirError",
    "Diff",
    "Duplicates",
    "Hit",
    "ImageTable",
    "Index",
    "Report",
    "Results",
    "__version__",
    "build",
    "describe",
    "move_source",
    "open_index",
    "remove_source",
    "rollback",
    "run_job",
    "update",
    "vacuum",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
