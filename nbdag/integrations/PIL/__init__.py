"""The integration for PIL."""

from collections.abc import Sequence
from typing import Any

from nbdag.integrations.PIL import animated_image_rejection, borrowed_pixels, jpeg_pickling  # noqa: F401
from nbdag.serialization.extension_points import GROUP_RECORDERS


def _record_images(images: Sequence[Any]) -> Any:
    from nbdag.integrations.PIL.bulk_image_checkpoints import record_images  # deferred for start-up time

    return record_images(images)


# An image that was opened from a file has a subclass of `Image`.
GROUP_RECORDERS.register("PIL.Image", _record_images, inherited=False)
