"""Refuses to pickle an animated image, because Pillow's pickle holds only the current animation frame."""

from nbdag.integrations import REDUCERS, UnpicklableValueError


def _reject_animated_image(image: object) -> None:
    if getattr(image, "is_animated", False):
        raise UnpicklableValueError("an open image of several frames")


REDUCERS.register("PIL.ImageFile", _reject_animated_image)
