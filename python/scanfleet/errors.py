"""Exceptions, grouped by what the caller should do next."""


class ScanfleetError(Exception):
    """The base of every error that a scan raises."""


class InvalidError(ScanfleetError, ValueError):
    """The request or the configuration is wrong."""


class NotFoundError(ScanfleetError, LookupError):
    """A table, snapshot, file or job does not exist."""


class UnauthenticatedError(ScanfleetError):
    """The token is missing or wrong."""


class DeniedError(ScanfleetError):
    """The server, store or catalog does not allow this read."""


class UnsupportedError(ScanfleetError):
    """The table uses a feature that scanfleet does not read."""


class DataError(ScanfleetError):
    """A file is corrupt, or contradicts the table's metadata."""


class ChangedError(ScanfleetError):
    """The table changed under a cursor or a running scan."""


class StorageError(ScanfleetError):
    """A store or catalog kept failing after its own retries."""


class LimitError(ScanfleetError):
    """A stated limit was exceeded."""


class CancelledError(ScanfleetError):
    """The scan was cancelled on the server."""


class UnavailableError(ScanfleetError):
    """No coordinator or worker could be reached, even after retries."""


class InternalError(ScanfleetError):
    """A fault in scanfleet."""


_BY_KIND = {error.__name__.removesuffix("Error"): error for error in ScanfleetError.__subclasses__()}


def from_kind(kind: str, message: str) -> ScanfleetError:
    """The exception for one of the protocol's error kinds. The native module calls this."""
    return _BY_KIND.get(kind, ScanfleetError)(message)
