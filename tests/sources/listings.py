"""Sources of empty files, which is all that a layout needs, and what it makes of them."""

import json
from pathlib import Path

from voxelbeam import Recipe
from voxelbeam.sources import layouts
from voxelbeam.sources.listing import Listing
from voxelbeam.sources.metadata import Metadata
from voxelbeam.sources.splits import assign_splits

BRAINS = ("flair", "t1", "t1ce", "t2")
NEWER_BRAINS = ("t2f", "t1n", "t1c", "t2w")


def touch(root, *names):
    for name in names:
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).touch()


def case_folder(root, path, roles=(*BRAINS, "seg"), separator="_"):
    touch(root, *(f"{path}/{Path(path).name}{separator}{role}.nii.gz" for role in roles))


def describe(root, **keys):
    document = {"channel_names": {"0": "T1"}, "labels": {"background": 0, "organ": 1}} | keys
    Path(root, "dataset.json").write_text(json.dumps({k: v for k, v in document.items() if v is not None}))


def assigned(cases, recipe, earlier=None, asked=None):
    return assign_splits(cases, recipe, earlier, asked or recipe, Metadata(recipe))


class Collected:
    def __init__(self, *sources, earlier_layout=None, **options):
        self._root = Path(sources[0]) if Path(sources[0]).is_dir() else Path(sources[0]).parent
        self.recipe = Recipe(**options)
        self.layout, self.collection = layouts.collect(Listing.of(sources), self.recipe, earlier_layout)
        self.cases = {case.case_id: case for case in self.collection.cases}
        self.notices = {notice.kind: notice.message for notice in self.collection.notices}

    def _short(self, path):
        return path.removeprefix(f"{self._root}/")

    @property
    def files(self):
        """Each case's images and then its labels."""
        return {name: [self._short(s.file.path) for s in case.sources] for name, case in self.cases.items()}

    @property
    def splits(self):
        return {name: case.split for name, case in self.cases.items()}

    @property
    def faults(self):
        return {name: " ".join(map(str, case.faults)) for name, case in self.cases.items() if case.faults}

    def accounted(self, extra=False):
        accounts = [account for account in self.collection.accounts if account.extra == extra]
        return {self._short(path): account.reason for account in accounts for path in account.paths}
