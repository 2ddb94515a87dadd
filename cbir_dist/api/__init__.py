"""The Python API. Its public names are those of `cbir_dist`."""
