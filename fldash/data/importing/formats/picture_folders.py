"""Each picture's class and site, from the folders that it lies in."""

from collections import Counter
from itertools import groupby
from pathlib import PurePosixPath
from typing import NamedTuple

from fldash.core.errors import InputError
from fldash.data.importing import gathering, splits

LAYOUT = "Pictures must lie in folders as class/picture or site/class/picture, with two classes or more."

Folders = tuple[str, ...]


class Sorting(NamedTuple):
    folders: list[Folders | None]
    """For each picture (class,) or (site, class). None if it does not lie as the others do."""
    has_splits: bool


def sort(paths: list[PurePosixPath]) -> Sorting:
    whole = sorted({path.parent.parts for path in paths})
    below = gathering.below_shared_folder(whole)
    unsplit = _without_splits(below)
    # A zip is often named as the one folder in it. A site may also be named as a class.
    plain = [(*(name for name, _ in groupby(folders[:-1])), *folders[-1:]) for folders in unsplit]
    known = dict(zip(whole, plain, strict=True))
    depths = Counter(len(folders) for path in paths if (folders := known[path.parent.parts]))
    if not depths:
        raise InputError(f"{LAYOUT} These lie as {paths[0]}.")
    depth = depths.most_common(1)[0][0]
    usual = {folders for folders in plain if len(folders) == depth}
    levels = [level for level in range(depth - 1) if _branches(usual, level)] + [depth - 1]
    if len(levels) > 2:
        example = next(path for path in paths if known[path.parent.parts] in usual)
        raise InputError(f"{LAYOUT} These lie deeper, as {example}.")
    meant = {folders: tuple(folders[level] for level in levels) for folders in usual}
    return Sorting([meant.get(known[path.parent.parts]) for path in paths], unsplit != below)


def _branches(folders: set[Folders], level: int) -> bool:
    """A level says nothing if each folder above it holds only one."""
    return len({names[: level + 1] for names in folders}) > len({names[:level] for names in folders})


def _without_splits(every: list[Folders]) -> list[Folders]:
    """Among cars and ships, "train" is a class. Among folders that hold further folders, it is not."""
    upper = {(level, name) for folders in every for level, name in enumerate(folders[:-1])}
    split_levels = {level for level, name in upper if splits.is_split(name)}
    are_last = all(splits.is_split(folders[-1]) for folders in every if folders)

    def kept(folders: Folders) -> Folders:
        names = [splits.without_split(name) for name in folders[:-1]]
        if folders and not (splits.is_split(folders[-1]) and (are_last or len(folders) - 1 in split_levels)):
            names.append(folders[-1])
        return tuple(filter(None, names))

    return [kept(folders) for folders in every]
