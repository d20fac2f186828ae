"""Reports the images that may use an array's memory, as `Image.fromarray` creates them for some modes."""

import sys
from typing import Any

from nbdag.serialization.round_trip_trust import BORROWED_BYTES_READERS


def _read_mappable_pixels(image: Any) -> bytes | None:
    """Return the pixels of `image`, or None if Pillow always copies the pixels of an image of that mode."""
    # private API: PIL.Image:_MAPMODES
    return image.tobytes() if image.mode in sys.modules["PIL.Image"]._MAPMODES else None


# An image that was opened from a file has a subclass of `Image`.
BORROWED_BYTES_READERS.register("PIL.Image", _read_mappable_pixels, inherited=False)
