"""The Dask graph that makes and updates an index. `pipeline.py` shows all of it."""
