"""Files that hold many images: tar shards, zip archives and Parquet tables."""

from importlib import import_module

from cbir_dist.sources.containers.protocol import Container

EXTENSIONS = {
    "tar": (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"),
    "zip": (".zip",),
    "parquet": (".parquet", ".parq", ".pq"),
}


def format_of(name: str) -> str | None:
    return next((kind for kind, ends in EXTENSIONS.items() if name.lower().endswith(ends)), None)


def container(kind: str) -> Container:
    """Each format is a module with the functions of `Container`."""
    module: Container = import_module(f"{__name__}.{kind}")
    return module
