"""Records the pixels of many small images at once, so that a mutation can be detected and reverted."""

from collections.abc import Sequence
from typing import Any

from nbdag.serialization.object_groups import ObjectGroup, ObjectLayout

MAX_RECORDED_PIXELS = 128 * 128
# `tobytes` holds the whole native state of an image in these modes, which have no palette.
RECORDED_MODES = frozenset({"1", "L", "LA", "RGB", "RGBA", "CMYK", "I", "F"})


class ImageGroup(ObjectGroup):
    """The pixels of `images`. The base class records their attributes, which include the pixel storage."""

    def __init__(self, layout: ObjectLayout, images: Sequence[Any]) -> None:
        super().__init__(layout, images)
        self._pixels = list(map(_read_pixels, images))

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + sum(map(len, filter(None, self._pixels)))

    def list_references(self) -> list[tuple[Any, ...]]:
        """Omit the pixel storage, which has no fingerprint."""
        return [
            tuple(item for item in references if not _is_pixel_storage(item))
            for references in super().list_references()
        ]

    def capture_current_state(self) -> ImageGroup:
        return ImageGroup(self.layout, self.objects)

    def matches_group(self, other: ObjectGroup) -> bool:
        assert isinstance(other, ImageGroup)
        return self._pixels == other._pixels and super().matches_group(other)

    def revert_objects(self) -> None:
        """Restore the recorded states, except the pixels of a storage whose mode has changed."""
        super().revert_objects()
        for image, pixels in zip(self.objects, self._pixels, strict=True):
            if pixels is not None and _read_pixels(image) not in (pixels, None):
                image.frombytes(pixels)


def record_images(images: Sequence[Any]) -> ObjectGroup:
    """Return an `ImageGroup` if all `images` are supported, or else a group of only their attributes."""
    layout = ObjectLayout(type(images[0]), None, True, (), ())
    return (ImageGroup if all(map(_has_recordable_pixels, images)) else ObjectGroup)(layout, images)


def _is_pixel_storage(value: object) -> bool:
    return type(value).__name__ == "ImagingCore"


def _has_recordable_pixels(image: Any) -> bool:
    """Return False for an image that is closed or large, or that has a palette."""
    storage: Any = vars(image).get("_im")  # private API: PIL.Image:Image()._im
    return (
        _is_pixel_storage(storage)
        and storage.mode == image.mode
        and image.mode in RECORDED_MODES
        and len(storage) <= MAX_RECORDED_PIXELS
    )


def _read_pixels(image: Any) -> bytes | None:
    return image.tobytes() if _has_recordable_pixels(image) else None
