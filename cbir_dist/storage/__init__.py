"""The one I/O layer, for images, listings, the index and outputs: disk, S3, HTTP and fsspec."""
