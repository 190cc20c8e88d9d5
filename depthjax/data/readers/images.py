"""Decode image files, in threads, and cache the result by the files' content."""

import contextlib
import functools
import hashlib
import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import PIL
from PIL import ExifTags, Image

from depthjax import host
from depthjax.data.assemble import assemble, some
from depthjax.data.caching import cached, with_progress
from depthjax.data.dataset import ColumnSchema, Dataset
from depthjax.data.extraction import Extractor, extract
from depthjax.data.geometry import FULL_WINDOW, Box, Geometry, Window, check_memory, to_8_bits
from depthjax.data.inputs import choose_window
from depthjax.data.labels import in_order
from depthjax.data.reading_options import ReadingOptions
from depthjax.errors import InputError

T = TypeVar("T")
_REVISION = 2  # part of the cache's key: raise it when decoding changes
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_HUGE = 180_000_000  # pixels
_STACKS = (".tif", ".tiff", ".gif", ".webp")  # which may hold several frames
_UPRIGHT = {  # what undoes each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True, slots=True)
class Entry:
    """An image: its file, its bytes, or a function that reads them. `place` is for messages."""

    file: Path | bytes | Callable[[], bytes]
    place: str
    name: str
    label: str
    split: str = "train"
    group: str | None = None
    fold: str | None = None
    box: Box | None = None


@dataclass(frozen=True)
class Catalogue:
    """What a reader found: images, notes, a table's `roles`, and the colour if it is declared."""

    entries: list[Entry]
    notes: list[str]
    roles: dict[str, str] = field(default_factory=dict)
    grey: bool | None = None
    schema: ColumnSchema = field(default_factory=ColumnSchema)

    @property
    def classes(self) -> tuple[str, ...]:
        return in_order(entry.label for entry in self.entries if entry.label)


class _Header(NamedTuple):
    """What is known of a file without decoding it. Only `content` is found for every file."""

    content: tuple[str, Box | None]
    size: tuple[int, int] = (0, 0)
    mode: str = ""
    is_stack: bool = False


def is_image(name: str) -> bool:
    """Return whether a file's name is that of an image."""
    suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122  Path is slow
    return suffix[1:2].isalpha() and suffix in _suffixes()  # numbers need not load Pillow's plugins


@functools.cache
def _suffixes() -> set[str]:
    known = Image.registered_extensions()
    stubs = ("HDF5", "BUFR", "GRIB", "MPEG", "WMF")  # Pillow recognises these but cannot decode
    suffixes = {end for end, kind in known.items() if kind in Image.OPEN and kind not in stubs}
    return suffixes | {".heic", ".heif", ".mpo"}


def decode(
    catalogue: Catalogue, geometry: Geometry, options: ReadingOptions, through: Extractor | None
) -> Dataset:
    """Decode the listed images into a data set. With `through`, keep only their features."""
    entries, notes, inferred = catalogue.entries, [*catalogue.notes], list[str]()
    geometry = replace(geometry, grey=catalogue.grey) if geometry.grey is None else geometry
    is_open = geometry.size is None or geometry.grey is None
    stride = 1 if is_open else 1 + len(entries) // 256  # a sample serves for `found_shape`
    indices = range(len(entries))
    headers = _each(lambda i: _header(entries[i], i % stride == 0), indices, "Reading files")
    sizes = Counter(replace(geometry, size=None).size_of(*h.size) for h in headers[::stride])
    size = min(sizes, key=lambda size: (-sizes[size], size))
    are_grey = {header.mode in _GREY_MODES for header in headers[::stride]}
    if geometry.size is None and len(sizes) > 1:
        inferred.append("size")
        notes.append(
            f"The images have {len(sizes)} sizes; all were resized to the commonest, "
            f"{size[0]}×{size[1]}. Set image_size to choose."
        )
    if geometry.grey is None and len(are_grey) > 1:
        inferred.append("colour")
    grey = all(are_grey) if geometry.grey is None else geometry.grey
    geometry = replace(geometry, size=geometry.size or size, grey=grey)
    deep = [e for e, header in zip(entries, headers, strict=True) if header.mode.startswith("I;16")]
    window = options.window or FULL_WINDOW
    if deep := [entry for entry in deep if entry.split == "train"] or deep:
        counts = _each(_counts, deep[:: 1 + len(deep) // 64])
        window = choose_window(counts, options.window, notes)
        inferred.append("scale")
    if stacks := [e.name for e, header in zip(entries, headers, strict=True) if header.is_stack]:
        notes.append(f"Used only the first frame of {len(stacks):,} files: {some(stacks)}")

    shape = (*geometry.size_of(*size), 1 if grey else 3)

    def pixels(rows: slice) -> np.ndarray:
        chosen = entries[rows]
        check_memory((len(chosen), *shape), 1, options.limit)
        images = np.empty((len(chosen), *shape), np.uint8)

        def fill(index: int) -> None:
            images[index] = _pixels(chosen[index], geometry, window, options.limit)

        _each(fill, range(len(chosen)), None if through else "Decoding images")
        return images

    how, contents = (_REVISION, PIL.__version__, geometry, window), [h.content for h in headers]
    if through:
        examples = extract(contents, pixels, how, through)
    else:
        check_memory((len(entries), *shape), 1, options.limit)
        examples = cached("decoded", (how, contents), lambda: pixels(slice(None)))
    dataset = assemble(
        examples,
        [entry.label for entry in entries],
        [entry.split for entry in entries],
        lambda index: entries[index].place,
        labelled=options.labelled,
        groups=[entry.group or "" for entry in entries] if entries[0].group else None,
        folds=[e.fold or "~" for e in entries] if any(e.fold for e in entries) else None,
        names=[entry.name for entry in entries],
        notes=notes,
    )
    return replace(
        dataset,
        schema=catalogue.schema,
        roles=catalogue.roles,
        found_shape=(*size, 1 if all(are_grey) else 3),
        window=window,
        inferred=tuple(inferred),
    )


def usual_size(entries: Sequence[Entry]) -> tuple[int, int]:
    """Return the commonest height and width among a sample of the files, without decoding."""
    sizes = Counter(header.size for header in _each(_header, entries[:: 1 + len(entries) // 256]))
    return min(sizes, key=lambda size: (-sizes[size], size))


def _each(work: Callable[[Any], T], items: Sequence[Any], title: str | None = None) -> list[T]:
    """Return `work` of every item, in order, computed on all cores."""
    step = max(1, min(64, len(items) // host.cores()))
    blocks = [items[start : start + step] for start in range(0, len(items), step)]
    pool = ThreadPoolExecutor(host.cores())
    usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None  # `_pixels` checks the memory
    try:
        done: Iterable[list[T]] = pool.map(lambda block: [*map(work, block)], blocks)
        if title:
            if len(items) > 2000 and not host.console.is_terminal:
                host.console.print(f"{title}: {len(items):,} files")
            done = with_progress(done, title, len(blocks))
        return [result for block in done for result in block]
    finally:
        pool.shutdown(cancel_futures=True)
        Image.MAX_IMAGE_PIXELS = usual


@contextlib.contextmanager
def _reading(entry: Entry) -> Iterator[bytes]:
    """Yield the file's bytes, since Pillow scrambles a turned TIFF that it opens by its path."""
    try:
        file = entry.file
        yield file.read_bytes() if isinstance(file, Path) else file() if callable(file) else file
    except InputError as error:
        raise InputError(f"{entry.place}: {error}") from None
    except Exception as error:  # on a damaged file, Pillow's plugins raise errors of every kind
        cause = "it is in no known format" if type(error) is PIL.UnidentifiedImageError else error
        if entry.name.lower().endswith((".heic", ".heif")):
            cause = "HEIC is not supported; export it as JPEG"
        raise InputError(f"{entry.place}: cannot read the image ({cause}).") from None


def _header(entry: Entry, with_header: bool = True) -> _Header:
    with _reading(entry) as content:
        key = hashlib.sha256(content).hexdigest(), entry.box
        if not with_header and not entry.name.lower().endswith(_STACKS):
            return _Header(key)
        image = Image.open(io.BytesIO(content))
        width, height = image.size
        # Asking a PNG for its EXIF decodes it, so first look for a sign of any.
        signs = (b"eXIf", b"Raw profile type", b"com.adobe.xmp")
        may_turn = image.format != "PNG" or any(sign in content for sign in signs)
        if entry.box:
            width, height = entry.box[2] - entry.box[0], entry.box[3] - entry.box[1]
        elif image.format == "TIFF":  # Pillow turns these itself, but knows of XMP only on loading
            width, height = image.copy().size if "xmp" in image.info else image.size
        elif may_turn and _orientation(image) in (5, 6, 7, 8):
            width, height = height, width
        is_stack = image.format != "MPO" and getattr(image, "is_animated", False)
        return _Header(key, (height, width), image.mode, is_stack)


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _counts(entry: Entry) -> np.ndarray:
    """Return a sample of a 16-bit image's pixels."""
    with _reading(entry) as content:
        counts = np.asarray(Image.open(io.BytesIO(content))).ravel()
        return counts[:: 1 + len(counts) // 2**17].copy()


def _pixels(entry: Entry, geometry: Geometry, window: Window, limit: int) -> np.ndarray:
    with _reading(entry) as content:
        image: Image.Image = Image.open(io.BytesIO(content))
        if (count := image.width * image.height) > _HUGE:
            if not (geometry.crop or geometry.pad or entry.box):
                image.draft(None, (4 * max(geometry.size_of(0, 0)),) * 2)  # JPEG decodes smaller
            if (needed := 8 * image.width * image.height) > limit // host.cores():
                raise InputError(
                    f"its {count / 1e6:,.0f} megapixels need {host.in_bytes(needed)} to decode on "
                    "each core. Save it smaller, or raise memory_gb."
                )
        image.load()
        is_wide = image.mode == "I" and image.format == "TIFF"  # signed, or of 32 bits
        # Not `exif_transpose`: it writes the tags anew, and fails on one of the wrong type.
        if (turn := _UPRIGHT.get(_orientation(image))) is not None:
            image = image.transpose(turn)
        if image.mode.startswith("I"):
            image = Image.fromarray(_narrowed(np.asarray(image), is_wide, window))
        elif image.mode == "F":
            raise InputError("floating-point images have no fixed range; pass them in an .npz.")
        elif image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("L" if geometry.grey else "RGB")
        if box := entry.box:
            if box[0] >= image.width or box[1] >= image.height or min(box[2:]) <= 0:
                raise InputError(f"the box {box} misses the {image.width}×{image.height} image.")
            image = image.crop(box)
        return np.atleast_3d(np.asarray(geometry.apply(image)))


def _narrowed(values: np.ndarray, is_wide: bool, window: Window) -> np.ndarray:
    """Return integers as bytes. Signed and 32-bit ones have no fixed range, and must be bytes."""
    if not is_wide:
        return to_8_bits(values, window)
    if values.min() < 0 or values.max() > 255:
        raise InputError(
            f"its integers run from {values.min()} to {values.max()}, in a type with no fixed "
            "range. Save the images with 8 or 16 unsigned bits, or pass them in an .npz."
        )
    return values.astype(np.uint8)
