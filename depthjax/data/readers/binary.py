"""Read the IDX and CIFAR-10 binary formats."""

import gzip
import math
import re
import tarfile
import zlib
from pathlib import Path

import numpy as np

from depthjax.data.assemble import some
from depthjax.data.geometry import check_memory
from depthjax.errors import InputError

_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_NAME = re.compile(r"(train|t10k|test)[-_.](images|labels)[-_.]idx\d[-_.]\w+(\.gz)?$", re.I)
_CIFAR_ROW = 1 + 3 * 32 * 32
_CIFAR_BATCHES = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}
_CIFAR_NAMES = [name for names in _CIFAR_BATCHES.values() for name in names]
CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
CIFAR_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)

Found = tuple[dict[str, np.ndarray], list[str]]  # arrays under Keras's names, and notes


def read_idx(path: Path, limit: int) -> np.ndarray:
    """Read an IDX file, gzipped or not, in native byte order."""
    try:
        with path.open("rb") as raw:
            # Browsers unzip a download and keep its name, so the name cannot be trusted.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            magic = file.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
                raise InputError("it does not start as an IDX file does.")
            sides = file.read(4 * magic[3])
            if not 1 <= magic[3] <= 4 or len(sides) < 4 * magic[3]:
                raise InputError("its header is damaged.")
            shape = tuple(int(side) for side in np.frombuffer(sides, ">u4"))
            if 0 in shape:
                raise InputError(f"its header gives the empty shape {shape}.")
            dtype = np.dtype(_IDX_TYPES[magic[2]])
            check_memory(shape, dtype.itemsize, limit)
            expected, body = math.prod(shape) * dtype.itemsize, bytearray()
            while len(body) <= expected and (block := file.read(2**24)):
                body += block
    except (InputError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if len(body) != expected:
        found = f"{len(body):,}" if len(body) < expected else "more"
        raise InputError(f"{path} should hold {expected:,} bytes of data, but has {found}.")
    return np.frombuffer(body, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def read_idx_folder(folder: Path, limit: int) -> Found:
    """Read the folder's IDX files, if it has any."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.name[0] != "." and (match := _IDX_NAME.search(path.name)):
            split = "train" if match[1].lower() == "train" else "test"
            name = f"{'x' if match[2].lower() == 'images' else 'y'}_{split}"
            first = files.setdefault(name, path)
            if first.name != path.name.removesuffix(".gz") and first != path:
                raise InputError(
                    f"{folder} holds two sets, {first.name} and {path.name}. Give each set a "
                    "folder of its own."
                )
    arrays, notes = {name: read_idx(path, limit) for name, path in files.items()}, []
    for name, path in files.items():
        if path.name.lower().startswith("emnist") and arrays[name].ndim == 3:
            arrays[name] = arrays[name].transpose(0, 2, 1)
            notes = [f"{folder}: EMNIST is stored transposed; its images were set upright."]
    others = [p.name for p in sorted(folder.iterdir()) if not _IDX_NAME.search(p.name)]
    if files and (others := [name for name in others if name[0] != "."]):
        notes.append(f"{folder}: did not use {some(others)}")
    return arrays, notes


def parse_cifar(content: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the images and label numbers of one binary batch."""
    if not content or len(content) % _CIFAR_ROW:
        raise InputError(f"{name} is damaged: {len(content):,} bytes is not a whole CIFAR batch.")
    rows = np.frombuffer(content, np.uint8).reshape(-1, _CIFAR_ROW)
    if (wrong := np.flatnonzero(rows[:, 0] >= len(CIFAR_CLASSES))).size:
        raise InputError(f"{name} is damaged: image {wrong[0] + 1} has label {rows[wrong[0], 0]}.")
    return rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, 0]


def read_cifar_folder(folder: Path) -> Found:
    """Read the folder's six batches, unpacked or else in their archive, if it has any."""
    inner = folder / "cifar-10-batches-bin"
    paths = [(inner if inner.is_dir() else folder) / name for name in _CIFAR_NAMES]
    if batches := {path.name: path.read_bytes() for path in paths if path.is_file()}:
        return _cifar(batches, paths[0].parent)
    has_archive = (folder / CIFAR_ARCHIVE).is_file()
    return read_cifar_archive(folder / CIFAR_ARCHIVE) if has_archive else ({}, [])


def read_cifar_archive(path: Path) -> Found:
    """Read the batches straight from the archive, without unpacking it."""
    batches = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = Path(member.name).name
                if name in _CIFAR_NAMES and (file := archive.extractfile(member)):
                    batches[name] = file.read()
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Download it again.") from None
    return _cifar(batches, path)


def _cifar(batches: dict[str, bytes], home: Path) -> Found:
    again = f"Get them again from {CIFAR_ARCHIVE}."
    if missing := [name for name in _CIFAR_NAMES if name not in batches]:
        raise InputError(f"{home} lacks {', '.join(missing)}. {again}")
    parsed = {name: parse_cifar(batches[name], str(home / name)) for name in _CIFAR_NAMES}
    counts = {name: len(labels) for name, (_, labels) in parsed.items()}
    short = [name for name, count in counts.items() if count < max(counts.values())]
    fewer = (
        f"{home}: {', '.join(short)} has fewer images than the {max(counts.values()):,} of others."
    )
    if short and max(counts.values()) == 10_000:  # the published batches, so some were cut off
        raise InputError(f"{fewer} {again}")
    arrays: dict[str, np.ndarray] = {}
    for split, names in _CIFAR_BATCHES.items():
        images, labels = (np.concatenate([parsed[name][i] for name in names]) for i in (0, 1))
        arrays |= {f"x_{split}": images, f"y_{split}": np.array(CIFAR_CLASSES)[labels]}
    return arrays, [fewer] if short else []
