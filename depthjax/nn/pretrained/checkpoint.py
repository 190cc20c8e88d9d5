"""Find a pretrained network's weights, download them if need be, and read their tensors."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Array

from depthjax.errors import InputError

FILE = "model.safetensors"
_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Publication:
    """A pretrained network: where its weights are, and how it is used.

    Attributes:
        first_tensor: A tensor by which a file of its weights is recognised.
        convert: From its checkpoint to the weights that `features` takes.
        features: From those weights and normalised images to `width` features for each image.
        side: The default height and width of its images, which must be multiples of `side_step`.
        keeps_proportions: Whether images are resized bicubically and cropped at the centre, or
            else stretched bilinearly.
        batch: The number of images that a CPU computes fastest at a time.
    """

    name: str
    title: str
    repository: str
    megabytes: int
    first_tensor: str
    convert: Callable[["Checkpoint"], Any]
    features: Callable[[Any, Array], Array]
    width: int
    side: int
    side_step: int
    keeps_proportions: bool
    batch: int

    def how_to_fetch(self, folder: Path | None) -> str:
        where = folder or f"a folder DIR/{self.name}, and set DEPTHJAX_DATA=DIR"
        origin = f"https://huggingface.co/{self.repository}"
        return f"Put {FILE} ({self.megabytes} MB) from {origin} in {where}."


class Checkpoint:
    """The tensors in a safetensors file, which should hold the weights of `network`."""

    def __init__(self, path: Path, network: Publication) -> None:
        import safetensors.numpy

        self.path, self.network = path, network
        try:
            content = path.read_bytes()
            self.tensors = safetensors.numpy.load(content)
        except (OSError, KeyError, TypeError, safetensors.SafetensorError) as error:
            advice = network.how_to_fetch(path.parent)
            raise InputError(f"Cannot read the weights in {path} ({error}). {advice}") from None
        self.digest = hashlib.sha256(content).hexdigest()[:16]

    def read(self, name: str, *shape: int) -> np.ndarray:
        """Return a copy of a tensor in float64, or refuse the file if its shape differs."""
        if name not in self.tensors or self.tensors[name].shape != shape:
            raise self.mismatch(f"it has no {name} of shape {shape}")
        return self.tensors[name].astype(np.float64)

    def mismatch(self, reason: str) -> InputError:
        return InputError(f"{self.path} is not a {self.network.title}: {reason}.")


def locate(network: Publication) -> Path:
    """Return the file in `$DEPTHJAX_DATA/NAME` or in Hugging Face's cache, or else download it."""
    root = os.environ.get("DEPTHJAX_DATA")
    folder = Path(root).expanduser() / network.name if root else None
    if folder and (folder / FILE).exists():
        return folder / FILE

    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(network.repository, FILE), str):
        return Path(cached)
    try:
        # This has a timeout, whereas the download keeps retrying a server that never answers.
        address = hub.hf_hub_url(network.repository, FILE)
        hub.get_hf_file_metadata(address, timeout=_PATIENCE_SECONDS)
        return Path(hub.hf_hub_download(network.repository, FILE))
    except Exception as error:  # its HTTP client, and so its errors, change between versions
        cause = getattr(getattr(error, "response", None), "status_code", type(error).__name__)
        advice = network.how_to_fetch(folder)
        raise InputError(f"Cannot download {network.name}'s weights ({cause}). {advice}") from None
