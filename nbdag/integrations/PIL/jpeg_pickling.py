"""Pickles a JPEG image without decoding it.

Pillow decodes an image file on first use, and its own pickling counts as a use. A JPEG image that is not
decoded yet gives other pixels in `thumbnail` and `draft` than a decoded one. Such an image is therefore
pickled as its file's content, and decoding it is a mutation.
"""

import io
import pickle
from importlib import import_module
from typing import Any

from nbdag.integrations import REDUCERS, STATE_OVERWRITERS
from nbdag.serialization.reconstructors import create_uninitialized_instance, update_instance_dict
from nbdag.serialization.reduction import Reduction, ReductionProxy
from nbdag.serialization.tags import register_tags


def open_image(content: bytes) -> Any:
    return import_module("PIL.Image").open(io.BytesIO(content))


def rebuild_pixel_storage(mode: str, size: tuple[int, int], pixels: bytes) -> Any:
    return import_module("PIL.Image").frombytes(mode, size, bytes(pixels)).im


def _reduce_jpeg_image(image: Any) -> Reduction | None:
    """Return None if `image` was closed before it was decoded."""
    # private API: PIL.Image:Image()._im
    attributes = {name: value for name, value in vars(image).items() if name not in ("fp", "_im")}
    if not image.tile:
        pixels = pickle.PickleBuffer(image.tobytes())
        storage = ReductionProxy(rebuild_pixel_storage, (image.mode, image.size, pixels))
        state = attributes | {"fp": None, "_im": storage}
        return create_uninitialized_instance, (type(image),), state, None, None, update_instance_dict
    if not image.fp:
        return None
    position = image.fp.tell()
    image.fp.seek(0)
    content = pickle.PickleBuffer(image.fp.read())
    image.fp.seek(position)
    return open_image, (content,), attributes, None, None, update_instance_dict


def _overwrite_image(target: Any, source: Any) -> None:
    target.__exit__(None, None, None)  # This closes the file, if Pillow opened it.
    vars(target).clear()
    vars(target).update(vars(source))


REDUCERS.register("PIL.JpegImageFile", _reduce_jpeg_image, inherited=False)
STATE_OVERWRITERS.register("PIL.JpegImageFile", _overwrite_image, inherited=False)
register_tags({"image_file": open_image, "image_pixels": rebuild_pixel_storage})
