"""The Dask graph that makes and updates an index. `pipeline.py` calls its stages in order."""
