"""Comparing grey images regardless of a mirroring or a small shift between them."""

import numpy as np
from scipy import fft

_FREQUENCIES = 11  # of the spectrum, along each axis


def spectra(images: np.ndarray) -> np.ndarray:
    """Describe each image by the magnitudes of its low frequencies.

    Mirroring does not change them and a shift changes them little, so they find the candidates
    that `aligned_distances` then compares.
    """
    magnitudes = np.abs(fft.rfft2(images))[:, :, :_FREQUENCIES]
    rows = np.arange(min(_FREQUENCIES, images.shape[1] // 2 + 1))
    described = np.sqrt(magnitudes[:, rows] + magnitudes[:, -rows])
    # An empty border, which a shift leaves, puts its energy on the two axes of the spectrum.
    return _unit_length(described[:, 1:, 1:].reshape(len(images), -1))


def aligned_distances(
    images: np.ndarray, others: np.ndarray, *, flip: bool, shift: bool
) -> np.ndarray:
    """Return the distance within each pair of images, after their best mirroring and shift.

    Only the overlap is compared, at equal brightness and contrast. A shift may reach a quarter of
    a side, since augmentation may move each of two images by an eighth.
    """
    views = [images, images[:, :, ::-1]] if flip else [images]
    distances = np.full(len(images), np.inf)
    for view in views:
        moves = _best_shifts(view, others) if shift else np.zeros((len(view), 2), int)
        for down, across in np.unique(moves, axis=0):
            pairs = np.flatnonzero((moves == (down, across)).all(1))
            one, other = (
                _overlap(view[pairs], down, across),
                _overlap(others[pairs], -down, -across),
            )
            found = np.linalg.norm(one - other, axis=1)
            found[~one.any(1)] = np.inf  # two blank overlaps say nothing
            distances[pairs] = np.minimum(distances[pairs], found)
    return distances


def _best_shifts(images: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Find how far each image lies down and across from its partner, by phase correlation."""
    height, width = images.shape[1:]
    cross = fft.rfft2(images) * fft.rfft2(others).conj()
    correlation = fft.irfft2(cross / (np.abs(cross) + 1e-12), (height, width))
    down, across = (np.arange(-(side // 4), side // 4 + 1) for side in (height, width))
    best = correlation[:, down[:, None], across[None]].reshape(len(images), -1).argmax(1)
    return np.column_stack([down[best // len(across)], across[best % len(across)]])


def _overlap(images: np.ndarray, down: int, across: int) -> np.ndarray:
    height, width = images.shape[1:]
    kept = images[:, max(down, 0) : height + min(down, 0), max(across, 0) : width + min(across, 0)]
    return _unit_length(kept.reshape(len(images), -1))


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    """Centre each row and scale it to length 1. A constant row becomes zero."""
    centred = vectors - vectors.mean(1, keepdims=True)
    norms = np.linalg.norm(centred, axis=1, keepdims=True)
    return centred / np.where(norms > 1e-5, norms, np.inf)
