"""Bring images to one size, colour and bit depth. They are cropped, padded and then resized."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from depthjax import host
from depthjax.errors import InputError, require

Box = tuple[int, int, int, int]  # left, top, right, bottom
Window = tuple[int, int]  # the 16-bit counts that become black and white
FULL_WINDOW = 0, 65535


@dataclass(frozen=True)
class Geometry:
    """What to do to every image of a set. Sizes are (height, width); None means no change.

    With `keeps_proportions`, an image is not stretched to `size`. It is resized bicubically until
    it covers that size, and its centre is kept.
    """

    crop: Box | None = None
    pad: int = 0
    size: tuple[int, int] | None = None
    grey: bool | None = None
    keeps_proportions: bool = False

    @staticmethod
    def checked(crop: Any, pad: int, size: Any, grey: bool | None) -> "Geometry":
        """Return the geometry for these options of `load`, or refuse them."""
        size = (size, size) if isinstance(size, int) else size
        is_size = size is None or (len(size) == 2 and min(size) > 0)
        require(is_size, "image_size", size, "a positive height and width")
        is_box = not crop or (len(crop) == 4 and 0 <= crop[0] < crop[2] and 0 <= crop[1] < crop[3])
        require(is_box, "crop", crop, "left, top, right, bottom in pixels")
        require(pad >= 0, "pad", pad, "0 or more")
        return Geometry(tuple(crop) if crop else None, pad, size and tuple(size), grey)

    def size_of(self, height: int, width: int) -> tuple[int, int]:
        """Return the size of an image after all the steps."""
        if self.crop:
            height, width = self.crop[3] - self.crop[1], self.crop[2] - self.crop[0]
        return self.size or (height + 2 * self.pad, width + 2 * self.pad)

    def apply(self, image: Image.Image) -> Image.Image:
        if self.crop:
            if self.crop[2] > image.width or self.crop[3] > image.height:
                raise InputError(
                    f"crop = {list(self.crop)} (left, top, right, bottom) reaches outside an "
                    f"image {image.width} wide and {image.height} high."
                )
            image = image.crop(self.crop)
        if self.pad:
            image = ImageOps.expand(image, self.pad)
        if self.size and self.size != (image.height, image.width):
            if self.keeps_proportions:
                return ImageOps.fit(image, self.size[::-1], Image.Resampling.BICUBIC)
            image = image.resize(self.size[::-1], Image.Resampling.BILINEAR)
        return image


def reshape(images: np.ndarray, geometry: Geometry, limit: int) -> np.ndarray:
    """Apply `geometry` to an array of images."""
    count, height, width, channels = images.shape
    wanted = channels if geometry.grey is None else 1 if geometry.grey else 3
    shape = (*geometry.size_of(height, width), wanted)
    if shape == images.shape[1:] and not geometry.crop and not geometry.pad:
        return images
    if (height, width) == (1, 1) or (wanted != channels and channels not in (1, 3)):
        raise InputError(
            f"Examples of shape {images.shape[1:]} cannot be made {shape}: crop, pad, image_size "
            "and grey apply to grey or colour images."
        )
    check_memory((count, *shape), images.itemsize, limit)
    out = np.empty((count, *shape), images.dtype)
    for index, image in enumerate(images):
        if images.dtype == np.uint8 and channels == 3:  # exactly as for an image file
            picture = Image.fromarray(image).convert("L" if wanted == 1 else "RGB")
            out[index] = np.atleast_3d(np.asarray(geometry.apply(picture)))
            continue
        if wanted < channels:
            image = image @ np.array([[0.299], [0.587], [0.114]], np.float32)
        planes = [geometry.apply(Image.fromarray(plane)) for plane in np.moveaxis(image, 2, 0)]
        out[index] = np.stack([np.asarray(plane) for plane in planes], axis=-1)
    return out


def to_8_bits(values: np.ndarray, window: Window = FULL_WINDOW) -> np.ndarray:
    """Rescale 16-bit counts so that `window` spans 0 to 255. Pillow's own conversion clips them."""
    low, high = window
    return np.rint((np.clip(values, low, high) - low) / ((high - low) / 255)).astype(np.uint8)


def check_memory(shape: tuple[int, ...], itemsize: int, limit: int) -> None:
    """Refuse an array that is too large, before it is made."""
    needed = math.prod(shape) * itemsize
    if needed > limit:
        raise InputError(
            f"{shape[0]:,} examples of {'×'.join(map(str, shape[1:]))} need "
            f"{host.in_bytes(needed)}, over the limit of {host.in_bytes(limit)}. Shrink image "
            "files with image_size or grey, or raise memory_gb."
        )
