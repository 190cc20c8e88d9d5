"""Read data sets of tensorflow-datasets, which is slow to import and so is imported late."""

import functools
import importlib.util
import operator
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from depthjax.data.dataset import SPLIT_NAMES, Dataset
from depthjax.data.geometry import check_memory
from depthjax.data.readers.arrays import from_arrays
from depthjax.data.readers.images import Catalogue, Entry
from depthjax.data.reading_options import ReadingOptions
from depthjax.data.spelling import clean
from depthjax.errors import InputError, nearest, suggest

_LOCK = threading.Lock()  # images are decoded in threads, which TFDS's readers do not expect


def read_tfds(name: str, options: ReadingOptions) -> Dataset | Catalogue:
    """Read the set from `$TFDS_DATA_DIR`, preparing it first if it is not there yet."""
    if not importlib.util.find_spec("tensorflow_datasets"):
        raise InputError(
            f"tfds:{name} needs tensorflow-datasets, which is not installed. "
            "depthjax installs it on Python 3.11 to 3.14."
        )
    import tensorflow_datasets as tfds

    origin, builder = f"tfds:{name}", _prepared(name)
    features = dict(_flattened(builder.info.features))
    image, label = _keys(features, builder.info.supervised_keys, options, origin)
    chosen = [split for split in builder.info.splits if split in SPLIT_NAMES]
    if not chosen:
        has = ", ".join(builder.info.splits)
        raise InputError(f"{origin} has no train, validation or test split, only {has}.")
    notes = [f"{origin}: did not use split {s}" for s in builder.info.splits if s not in chosen]
    if builder.name == "emnist":
        notes.append(f"{origin}: EMNIST's images are stored transposed, and were left so.")

    # Without OpenCV, TFDS decodes a palette image to its indices. So we decode what we can.
    feature = features[image]
    is_file = isinstance(feature, tfds.features.Image) and feature.np_dtype == np.uint8
    is_file = is_file and feature.shape[-1] in (1, 3, None)
    decoders = _skipped(builder.info.features, None if is_file else feature)

    entries, arrays, group = [], defaultdict[str, list](list), options.group
    for split in chosen:
        examples, part = _examples(builder, split, decoders), SPLIT_NAMES[split]
        for row, example in enumerate(examples):
            text = _text(_at(example, label), features[label]) if label else ""
            file, where = functools.partial(_file, examples, row, image), f"{split} example {row}"
            person = _text(_at(example, group), None) if group else None
            entries.append(Entry(file, f"{origin}, {where}", where, text, part, person))
            if not is_file:
                array = np.asarray(_at(example, image))
                check_memory((len(entries), *array.shape), array.itemsize, options.limit)
                for role, value in {"x": array, "y": text, "groups": person}.items():
                    arrays[f"{role}_{part}"] += [] if value is None else [value]
    if not is_file:
        return from_arrays({k: v for k, v in arrays.items() if v}, notes, origin, options)
    kept = [entry for entry in entries if entry.label or not options.labelled]
    if not kept:
        raise InputError(f"{origin} has no labelled example.")
    if len(kept) < len(entries):
        notes.append(f"{origin}: left out {len(entries) - len(kept)} examples without a label")
    return Catalogue(kept, notes, grey=feature.shape[-1] == 1)


def _flattened(feature: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each feature under a name such as "attributes/Male"."""
    from tensorflow_datasets.core.features import FeaturesDict

    if isinstance(feature, FeaturesDict):
        for name, inner in feature.items():
            yield from _flattened(inner, f"{path}/{name}".lstrip("/"))
    else:
        yield path, feature


def _skipped(feature: Any, kept: Any) -> Any:
    """Return decoders that leave all but numbers, text and `kept` as they are stored."""
    import tensorflow_datasets as tfds

    inner = feature
    while isinstance(inner, tfds.features.Sequence):
        inner = inner.feature
    if not isinstance(inner, tfds.features.FeaturesDict):
        skip = tfds.decode.SkipDecoding()
        # TFDS calls these for a sequence, but does not define them.
        skip.decode_batch_example_np = skip.decode_ragged_example_np = skip.decode_example_np
        return skip
    return {
        name: _skipped(part, kept)
        for name, part in inner.items()
        if inner is not feature or not (part is kept or _is_scalar(part))
    }


def _keys(
    features: dict[str, Any], supervised: Any, options: ReadingOptions, origin: str
) -> tuple[str, str | None]:
    """Return the keys of the image and the label. Some sets name the label first."""
    from tensorflow_datasets.core.features import Image, Tensor

    usual = [key for key in (*(supervised or ()), "image", "label") if isinstance(key, str)]
    order = [*(key for key in usual if key in features), *features]
    scalars = sorted(key for key in features if _is_scalar(features[key]))
    inputs = [key for key in order if isinstance(features[key], Image)]
    inputs += [
        k for k in order if isinstance(features[k], Tensor) and k not in scalars and k in usual
    ]
    if not inputs:
        raise InputError(f"{origin} has no image or vector among {', '.join(features)}.")
    label = options.label or next((key for key in usual if key in scalars), None)
    choices = f"Choose from: {', '.join(scalars)}." if scalars else "No feature has one."
    if label is None and options.labelled:
        raise InputError(
            f"{origin}: set `label` to a feature with one value for each example. {choices}"
        )
    for key in filter(None, (label, options.group)):
        if key in features and key not in scalars:
            raise InputError(f"{origin}: {key!r} is not one value for each example. {choices}")
        if key not in features:
            inner = [name for name in scalars if name.startswith(f"{key}/")]
            hint = f"Choose from: {', '.join(inner)}." if inner else suggest(key, scalars)
            raise InputError(
                f"{origin} has no single feature {key!r}. {hint if scalars else choices}"
            )
    return inputs[0], label


def _is_scalar(feature: Any) -> bool:
    from tensorflow_datasets.core.features import Tensor

    return isinstance(feature, Tensor) and feature.shape == ()


def _at(example: Any, path: str) -> Any:
    return functools.reduce(operator.getitem, path.split("/"), example)


def _file(examples: Sequence[Any], row: int, image: str) -> bytes:
    with _LOCK:
        return _at(examples[row], image)


def _prepared(name: str) -> Any:
    import tensorflow_datasets as tfds

    # Otherwise an unknown name is looked up in Google Cloud Storage.
    visibility = tfds.core.visibility
    with visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
        try:
            builder = tfds.builder(name, data_dir=os.environ.get("TFDS_DATA_DIR"))
            if not builder.is_prepared():
                _require_tensorflow(name)
                # TFDS installs array_record on Linux alone.
                has_records = importlib.util.find_spec("array_record")
                builder.download_and_prepare(
                    file_format="array_record" if has_records else "parquet"
                )
        except tfds.core.DatasetNotFoundError:
            near = nearest(name, tfds.list_builders(with_community_datasets=False))
            raise InputError(
                f"tfds:{name} is not a TFDS data set, nor prepared in $TFDS_DATA_DIR. "
                + (f"Did you mean {near!r}?" if near else "")
            ) from None
        except InputError:
            raise
        except Exception as error:  # TFDS raises many kinds, from downloading to parsing
            if isinstance(error, ImportError):
                _require_tensorflow(name)
            raise InputError(f"tfds:{name} could not be prepared: {error}") from error
    return builder


def _examples(builder: Any, split: str, decoders: dict[str, Any]) -> Sequence[Any]:
    kind = getattr(builder.info.file_format, "value", "tfrecord")
    if kind == "array_record" and importlib.util.find_spec("array_record") is None:
        raise InputError(
            f"{builder.data_dir} is prepared as array_record, and that package is not installed. "
            "Install it; or, where it does not exist, move the folder away, to prepare Parquet."
        )
    if kind != "tfrecord":
        return builder.as_data_source(split=split, decoders=decoders)
    _require_tensorflow(builder.name)
    return list(builder.as_dataset(split=split, decoders=decoders).as_numpy_iterator())


def _require_tensorflow(name: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise InputError(
            f"tfds:{name} is not prepared as array_record or Parquet in $TFDS_DATA_DIR, so TFDS "
            "needs TensorFlow. In the depthjax checkout, run: pip install '.[tensorflow]'"
        )


def _text(value: Any, feature: Any) -> str:
    if names := getattr(feature, "names", None):
        return names[value] if value >= 0 else ""  # how TFDS marks a secret test set
    return clean(value.decode() if isinstance(value, bytes) else value)
