"""A snapshot for other tools: as Dask collections, or as plain Parquet."""
