"""The cache's size limit, and the policy for when to collect garbage."""

import os
import time

from nbdag.core.reasons import storage
from nbdag.store.errors import StoreConfigurationError

DEFAULT_SIZE_LIMIT_BYTES = 10 * 10**9
SECONDS_PER_DAY = 24 * 3600

_BYTES_PER_UNIT = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


def get_size_limit() -> int:
    """Return `NBDAG_CACHE_SIZE` in bytes, or the default limit."""
    setting = os.environ.get("NBDAG_CACHE_SIZE")
    if not setting:
        return DEFAULT_SIZE_LIMIT_BYTES
    amount = setting.strip().upper().removesuffix("B")
    number = amount.rstrip("KMGT")
    try:
        if (size := int(float(number) * _BYTES_PER_UNIT[amount[len(number) :]])) >= 0:
            return size
    except ValueError, KeyError, OverflowError:
        pass
    raise StoreConfigurationError(storage.InvalidCacheSize(setting))


def is_garbage_collection_due(growth_bytes: int, collected_at: float) -> bool:
    """Return whether the cache has grown by a tenth of its limit, or a day has passed, since `collected_at`.

    `collected_at` is the time of the last garbage collection, and `growth_bytes` is the size stored since
    then.
    """
    return growth_bytes > get_size_limit() // 10 or abs(time.time() - collected_at) > SECONDS_PER_DAY
