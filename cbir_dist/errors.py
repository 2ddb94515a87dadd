"""Every error that a user can cause or repair. Each message is one line: cause, then fix."""


class CbirError(Exception):
    """The root of this package's errors."""


class UsageError(CbirError, ValueError):
    """An argument is wrong."""


class BadImageError(CbirError):
    """The bytes are not an image that can be used; reading them again will not help."""


class SourceError(CbirError):
    """A source or query image cannot be listed or read."""


class UnreadableSourceError(SourceError):
    """Workers could not list or read a source, which may be visible from the client alone."""


class RemovalError(CbirError):
    """A run stopped before dropping more images than it may without confirmation."""


class StorageError(CbirError):
    """The storage that holds the index failed. The last snapshot is whole."""


class CommitUnknownError(StorageError):
    """Storage failed during a commit, which may or may not have happened."""


class NotAnIndexError(CbirError):
    """The location holds no index that this version can open."""


class DamagedIndexError(CbirError):
    """A file of the index is missing or fails its checksum."""


class SnapshotExpiredError(CbirError):
    """Vacuum has deleted the files of the snapshot being read."""


class ClusterError(CbirError):
    """The Dask cluster cannot do the work."""
