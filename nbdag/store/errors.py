"""The exceptions that the store raises."""

import errno

from nbdag.core.errors import NbdagError
from nbdag.core.reasons import storage
from nbdag.core.reasons.error import ReasonError


class StoreError(ReasonError):
    """A store operation failed. `reason` is one of `core.reasons.storage`."""


class StoreConfigurationError(StoreError, NbdagError):
    """A failure that only the user can fix, such as an invalid `NBDAG_CACHE_SIZE`.

    A task shows the error in its status. A command prints the error and exits.
    """


def create_newer_format_error(path: str) -> StoreConfigurationError:
    return StoreConfigurationError(storage.NewerStorageFormat(path))


def translate_os_error(error: OSError) -> StoreError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return StoreError(storage.DiskFull())
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return StoreError(storage.StoreReadOnly())
    return StoreError(storage.StoreUnavailable(str(error.strerror or error)))
