"""Read the data sets that go by a name, downloading them if need be."""

import os
from pathlib import Path

import numpy as np

from depthjax import host
from depthjax.data.caching import cached
from depthjax.data.readers import binary
from depthjax.errors import InputError

# For each set: where it is published, and the checksum that its publishers give for each file.
DOWNLOADS = {
    "mnist": (
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion_mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        {
            "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": (
        "https://www.cs.toronto.edu/~kriz",
        {binary.CIFAR_ARCHIVE: "md5:c32a1d4ab5d03f1284b67883e8d87530"},
    ),
}
NAMES = ("digits", *DOWNLOADS)
_RETRIES = 2


def read_named(name: str, limit: int) -> binary.Found:
    """Read the set from `$DEPTHJAX_DATA/<name>` if that exists and else from the cache."""
    if name == "digits":
        return _digits(), []
    root = os.environ.get("DEPTHJAX_DATA")
    folder = Path(root or "").expanduser() / name
    if not (root and folder.is_dir()):
        folder = _download(name)
        if name == "cifar10":  # only the archive has been checked
            return binary.read_cifar_archive(folder / binary.CIFAR_ARCHIVE)
    if name == "cifar10":
        arrays, notes = binary.read_cifar_folder(folder)
    else:
        arrays, notes = binary.read_idx_folder(folder, limit)[0], []
    if len(arrays) < 4:
        raise InputError(f"{folder} does not hold all of {name}. {_by_hand(name)}")
    return arrays, notes


def _digits() -> dict[str, np.ndarray]:
    """Return scikit-learn's 8×8 digits. Every fifth image of each class is held out."""

    def rows() -> np.ndarray:
        from sklearn.datasets import load_digits  # it takes a second, and so is cached

        return np.column_stack(load_digits(return_X_y=True))

    table = cached("digits", "pixels, label", rows)
    images = np.rint(table[:, :-1].reshape(-1, 8, 8) * (255 / 16)).astype(np.uint8)
    labels = table[:, -1].astype(int)
    held = np.zeros(len(labels), bool)
    for digit in range(10):
        held[np.flatnonzero(labels == digit)[4::5]] = True
    train = {"x_train": images[~held], "y_train": labels[~held]}
    return train | {"x_test": images[held], "y_test": labels[held]}


def _download(name: str) -> Path:
    import pooch

    home, files = DOWNLOADS[name]
    if mirror := os.environ.get("DEPTHJAX_MIRROR"):
        home = f"{mirror.rstrip('/')}/{name}"
    folder = host.cache() / "downloads" / name
    fetcher = pooch.Pooch(folder, f"{home}/", dict(files), retry_if_failed=_RETRIES)
    downloader = pooch.HTTPDownloader(host.console.is_terminal, chunk_size=2**16)
    for file in files:
        try:
            fetcher.fetch(file, downloader=downloader)
        except (OSError, ValueError) as error:
            cause = _cause(error)
            raise InputError(f"Cannot download {home}/{file} ({cause}). {_by_hand(name)}") from None
    return folder


def _cause(error: Exception) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"status {response.status_code}, {response.reason}"
    if isinstance(error, OSError):  # as every error of requests is
        return error.strerror or type(error).__name__
    return "its checksum is wrong"


def _by_hand(name: str) -> str:
    home, files = DOWNLOADS[name]
    root = os.environ.get("DEPTHJAX_DATA")
    where = f"{root}/{name}" if root else f"a folder DIR/{name}, and set DEPTHJAX_DATA=DIR"
    return f"Put {', '.join(files)} from {home} in {where}."
