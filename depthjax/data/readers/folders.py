"""List the images in a folder of class folders, with or without train, val and test above them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from depthjax.data.assemble import some
from depthjax.data.dataset import SPLIT_NAMES, split_named, words
from depthjax.data.readers.images import Catalogue, Entry, is_image
from depthjax.data.spelling import clean
from depthjax.errors import InputError

_TABLES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".pq", ".npz")
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}
_NO_CLASS = {"images", "imgs", "img", "photos", "data", "unlabelled", "unlabeled", "unknown"}


@dataclass
class _Folder:
    """A folder's own images, and those of its folders that lead to any."""

    path: Path
    images: list[Path] = field(default_factory=list)
    folders: list["_Folder"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return clean(self.path.name)

    @property
    def inside(self) -> frozenset[str]:
        """The names of its folders, if it holds nothing else."""
        inner = self.unwrapped()
        return frozenset(() if inner.images else (folder.name for folder in inner.folders))

    def below(self) -> list[Path]:
        return [*self.images, *(path for folder in self.folders for path in folder.below())]

    def unwrapped(self, classes: frozenset[str] = frozenset()) -> "_Folder":
        """Skip lone wrapping folders, such as unpacking an archive leaves."""
        if len(self.folders) == 1 and (only := self.folders[0]).name not in classes:
            is_split = only.name.lower() in SPLIT_NAMES and not split_named(self.name)
            if len(only.folders) > len(only.images) and not is_split:
                return only.unwrapped(classes)
        return self


def children(folder: Path) -> list[Path]:
    """Return what a folder holds, without hidden and system files."""
    names = (path.name for path in folder.iterdir())
    return [folder / n for n in sorted(names) if n[0] != "." and n.lower() not in _SYSTEM_FILES]


def list_folder(root: Path, labelled: bool) -> Catalogue:
    """Return the images under `root`, with notes on its layout and on what was skipped."""
    skipped: list[Path] = []
    whole, notes = _scan(root, skipped), list[str]()
    top = whole.unwrapped()
    if top is not whole:
        notes.append(f"Read {top.path}, the only folder of images in {root}.")
    placed = dict(_placed(top, labelled, notes))
    entries, unlabelled = [], []
    for path in sorted(whole.below(), key=lambda path: path.parts):
        name = path.relative_to(root).as_posix()
        if path in placed and (placed[path][0] or not labelled):
            entries.append(Entry(path, str(path), name, *placed[path]))
        elif path in placed or top.path not in path.parents:
            unlabelled.append(name)

    tables = [path for path in skipped if path.suffix.lower() in _TABLES]
    if not entries or (labelled and tables and len({entry.label for entry in entries}) < 2):
        if not tables:
            what = "no image in a class folder. Put each class in one" if placed else "no images"
            raise InputError(f"{root} holds {what}.")
        likeliest = min(
            tables, key=lambda p: not {"train", "labels"} & {*words(str(p.relative_to(root)))}
        )
        raise InputError(f"{root} does not hold class folders of images. Did you mean {likeliest}?")
    if unlabelled:
        notes.append(f"Left out {len(unlabelled):,} images in no class folder: {some(unlabelled)}")
    if names := [path.relative_to(root).as_posix() for path in skipped]:
        notes.append(f"Skipped {len(names):,} files or folders without an image: {some(names)}")
    return Catalogue(entries, notes)


def _scan(path: Path, skipped: list[Path], above: tuple[Path, ...] = ()) -> _Folder:
    """Return the tree of images below `path`, following links. Add other files to `skipped`."""
    if path.resolve() in above:
        raise InputError(f"{path} is a link to a folder that contains it.")
    folder, held = _Folder(path), children(path)
    for child in held:
        if not child.is_dir():
            (folder.images if is_image(child.name) else skipped).append(child)
        elif (inner := _scan(child, skipped, (*above, path.resolve()))).images or inner.folders:
            folder.folders.append(inner)
    if above and not held:
        skipped.append(path)
    return folder


def _placed(
    top: _Folder, labelled: bool, notes: list[str]
) -> Iterator[tuple[Path, tuple[str, str]]]:
    """Yield each image that is used, with its label and split."""
    splits = _splits(top, notes)
    insides = {folder.inside for folder in top.folders}
    if not splits and len(top.folders) > 1 and all(_are_splits(names) for names in insides):
        notes.append(f"{top.path}: read its folders as classes, and theirs as splits.")
        for folder in top.folders:
            for part in folder.unwrapped().folders:
                yield from ((p, (folder.name, split_named(part.name) or "")) for p in part.below())
        splits = [(_Folder(top.path, top.images), "train")]
    elif splits:
        splits.append((_Folder(top.path, top.images), splits[0][1]))
    else:
        splits = [(top, "train")]
    classes: frozenset[str] = frozenset()
    for folder, split in splits:
        folder = folder.unwrapped(classes)
        yield from ((path, ("", split)) for path in folder.images)
        for inner in folder.folders:
            is_lone = len(folder.folders) == 1 and inner.name not in classes
            is_bare = is_lone and (inner.name.lower() in _NO_CLASS or split_named(inner.name))
            label = "" if is_bare and (classes or not labelled or folder is not top) else inner.name
            yield from ((path, (label, split)) for path in inner.below())
        if not classes:
            classes = frozenset(inner.name for inner in folder.folders if len(folder.folders) > 1)
            _check_classes(folder, notes)


def _splits(top: _Folder, notes: list[str]) -> list[tuple[_Folder, str]]:
    """Return the folders that are splits, train first. "train" or "test_tube" may be a class."""
    named = [(f, split) for f in top.folders if (split := split_named(f.name))]
    exact = [(f, split) for f, split in named if f.name.lower() in SPLIT_NAMES]
    kinds = {split for _, split in named}
    are_most = 2 * len(named) >= len(top.folders) and len(kinds) > 1
    are_bare = all(
        split_named(w) or w in (*_NO_CLASS, "set") for f, _ in named for w in words(f.name)
    )
    are_all = len(named) == len(top.folders) and are_bare and (bool(exact) or len(kinds) > 1)
    has_classes = any(f.folders for f, _ in (named if are_most else exact))
    if not (has_classes or are_all or len({split for _, split in exact}) > 1):
        for folder, _ in named if are_most else exact:
            notes.append(f"{folder.path} holds images and no folders, so it was read as a class.")
        return []
    longer = [pair for pair in named if pair[1] not in {split for _, split in exact}]
    for folder, split in longer:
        if twins := [f.name for f, other in longer if other == split and f is not folder]:
            raise InputError(
                f"{folder.path} and {twins[0]} both seem to be the {split} split. Rename the "
                f"one that is to {split}."
            )
        notes.append(f"Read {folder.path} as the {split} split.")
    chosen = sorted(exact + longer, key=lambda pair: pair[1] != "train")
    others = [f for f in top.folders if all(f is not folder for folder, _ in chosen)]
    if len(chosen) == 1 and (unclear := [f for f in others if f.inside]):
        raise _unclear(unclear[0], chosen[0][0])
    if others:
        names = some([folder.name for folder in others])
        notes.append(f"{top.path}: did not use {names}, as only train, val and test are splits.")
    return chosen


def _are_splits(names: frozenset[str]) -> bool:
    return bool(names) and all(name.lower() in SPLIT_NAMES for name in names)


def _check_classes(folder: _Folder, notes: list[str]) -> None:
    """Note or refuse class folders that all hold the same folders, since they may be splits."""
    insides = [inner.inside for inner in folder.folders]
    if len(insides) < 2 or len(shared := frozenset.intersection(*insides)) < 2:
        return
    for inner in folder.folders:
        if split_named(inner.name) and len(insides) <= 3:
            raise _unclear(next(other for other in folder.folders if other is not inner), inner)
    notes.append(
        f"Read {some([inner.name for inner in folder.folders])} as the classes, but each holds "
        f"the folders {some(sorted(shared))}. If those are the classes, rename the folders above "
        "them to train, val and test, or give one of them as the source."
    )


def _unclear(folder: _Folder, split: _Folder) -> InputError:
    return InputError(
        f"{folder.path} stands beside {split.name}, which seems to be a split. Name the splits "
        f"train, val and test and move the rest away; or, if {split.name} is a class, rename it."
    )
