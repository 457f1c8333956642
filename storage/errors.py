"""Why the database cannot be used. Each error's text says why, and what to do."""


class StorageError(Exception):
    pass


class DiskFull(StorageError):
    pass


class DamagedRow(StorageError):
    """The database is sound, but a value in it is not what was stored."""
