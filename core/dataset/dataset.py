"""`voxelbeam.open`: a finished dataset as NumPy arrays."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import DTypeLike

from voxelbeam.dataset import checks
from voxelbeam.dataset.balance import checked_balance
from voxelbeam.dataset.cases import StoredCase, read_case
from voxelbeam.dataset.cutting import PatchCutter
from voxelbeam.dataset.labels import Labels, checked_label_dtype, checked_labels
from voxelbeam.dataset.patches import Patches, Transform
from voxelbeam.dataset.placing import AroundPoints, Centre, InTurn
from voxelbeam.dataset.sampling import Sampler, check_sampling
from voxelbeam.dataset.selection import Selection
from voxelbeam.dataset.window import WindowShape
from voxelbeam.errors import UsageError, nearest
from voxelbeam.manifest import Manifest, dataset_folder
from voxelbeam.storage import Path


class UnknownCase(UsageError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError's own would put it in quotes.


class Dataset:
    """A finished dataset. Index it by a case id for the whole case; iterating gives the ids.

    It holds no open file, so it may be used from threads and in forked processes. Its pickle holds its path.
    """

    def __init__(self, whole: Selection) -> None:
        self._whole = whole
        self._entries = {entry.case_id: entry for entry in sorted(whole.cases, key=lambda entry: entry.row)}

    @property
    def manifest(self) -> Manifest:
        """The channels, classes, targets and splits, as `manifest.json` has them."""
        return self._whole.manifest

    @property
    def folder(self) -> str:
        """Where it lies."""
        return self._whole.folder

    def cases(self, split: str | Sequence[str] | None = None, fold: int | None = None) -> list[str]:
        """List case ids.

        Args:
            split: A split, or a list of them. None stands for all, so that `cases()[row]` is a row's case.
            fold: In a dataset with folds, the one that `validation` means. `train` is then the others.

        Returns:
            The ids, in the order of `cases.jsonl`.
        """
        if split is None and fold is not None:
            raise checks.refusal("fold", fold, 'give split="train" or split="validation" with it.')
        selection = self._whole if split is None else self._whole.of_split(split, fold)
        return [case_id for case_id, entry in self._entries.items() if selection.takes(entry)]

    def __getitem__(self, case_id: str) -> StoredCase:
        if case_id not in self._entries:
            hint = nearest(str(case_id), self._entries) or " cases() lists the ids."
            raise UnknownCase(f"{self._whole.folder} has no case {case_id!r}.{hint}")
        entry = self._entries[case_id]
        return read_case(self.manifest, self._whole.files[entry.shard], entry)

    def patches(
        self,
        split: str | Sequence[str] = "train",
        *,
        patch: Sequence[int] | None,
        count: int | None = None,
        seed: int | None = None,
        transform: Transform | None = None,
        fold: int | None = None,
        labels: Labels = "index",
        label_dtype: DTypeLike | None = None,
        foreground_share: float = 0,
        sampling: str = "uniform",
        pad: str = "background",
        channels_first: bool = False,
        balance: str | None = None,
        cases: Iterable[str] | None = None,
        centres: Iterable[Centre] | None = None,
        space: str | None = None,
    ) -> Patches:
        """Patches, for their own `batches`, `torch.utils.data.DataLoader` or `grain.MapDataset.source`.

        Args:
            split: A split, or a list of them.
            patch: `(d, h, w)`, `(h, w)`, or None for the whole record where all have one shape.
            count: The sequence's length. By default there is one patch for each record.
            seed: With one, item i is always the same. Without, each access cuts a new patch of item i's record.
            transform: A function that is given each patch, and whose result is the item.
            fold: In a dataset with folds, the one that `validation` means. `train` is then the others.
            labels: `index`, `one_hot`, `one_hot_no_background`, `binary`, or regions such as `[[1, 2], [2]]`.
            label_dtype: Another type for `label`. With `uint8`, far fewer bytes pass between processes.
            foreground_share: The share of patches that are centred on a labelled voxel of a random class.
            sampling: Where the others lie: `uniform`, `center`, or `normal` about the middle.
            pad: What fills a patch beyond a small case: `background` or `edge`.
            channels_first: Whether the channel axis comes before the spatial ones.
            balance: A target, each of whose words is drawn equally often.
            cases: The ids of the only cases to draw from, which lie in `split`.
            centres: Pairs of a case's id and a point `(x, y, z)` in mm. Item i is the patch around point i.
            space: Of those points: `LPS` or `RAS`.

        Returns:
            A sequence of dicts of writable arrays. `image` is float32. `label` is int64 without a channel
            axis for `index`, and else float32 with one; it is absent where the cases have no labels. `case`
            is the place of the patch's case in `cases()`. A dataset with an ignored label adds `weight`, and
            one with targets adds each under its name. `annotated` and `present` are as a whole case has them.
        """
        manifest = self.manifest
        if manifest.kind == "images":
            raise UsageError(
                f"{self._whole.folder} holds pictures. Index it by case, or use loaders.image_input."
            )
        selection = self._whole.of_split(split, fold).of_cases(cases)
        selection.check_sizes()
        window = WindowShape(selection.patch_sides(patch), center_slice=False, pad=pad)
        check_sampling(selection, sampling, foreground_share)
        if transform is not None and not callable(transform):
            raise checks.refusal(
                "transform", transform, "give one function, such as MONAI's Compose of several."
            )
        label_form = checked_labels(selection, labels)
        selection.warn_of_dropped_labels()
        seed = None if seed is None else checks.whole("seed", seed, least=0)
        placing: InTurn | AroundPoints
        if centres is not None:
            chosen = {"count": count, "balance": balance, "foreground_share": foreground_share or None}
            chosen["sampling"] = None if sampling == "uniform" else sampling
            for name, value in chosen.items():
                if value is not None:
                    raise checks.refusal(name, value, "the centres say where each patch lies. Leave it out.")
            if cases is not None:
                raise UsageError(
                    "The centres name their cases. Leave out cases=, and list only the centres that you want."
                )
            placing = AroundPoints.checked(selection, centres, space)
        elif space is not None:
            raise checks.refusal("space", space, "it is that of centres. Give those too, or leave it out.")
        else:
            records = sum(entry.records for entry in selection.chosen)  # Read before any worker is forked.
            length = records if count is None else checks.whole("count", count)
            placing = InTurn(selection, length, seed, checked_balance(selection, balance))
        cutter = PatchCutter(
            placing=placing,
            window=window,
            sampler=Sampler(window.shape, sampling, foreground_share),
            labels=label_form,
            label_dtype=checked_label_dtype(label_dtype, label_form, len(manifest.labels)),
            channels_first=bool(channels_first),
            seed=seed,
        )
        return Patches(cutter, transform)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __contains__(self, case_id: object) -> bool:
        return case_id in self._entries

    def __repr__(self) -> str:
        return f"voxelbeam.open({self._whole.folder!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._whole,)


def open(path: Path) -> Dataset:
    """Open a finished dataset, to read whole cases and random patches as NumPy arrays, without TensorFlow.

    Args:
        path: The dataset's folder, local or on `gs://`.

    Returns:
        The dataset. Only its manifest and its list of cases have been read.

    Raises:
        DataError: There is no dataset there, or one of those two files is damaged.
    """
    manifest = Manifest.load(path)
    return Dataset(Selection(dataset_folder(path), manifest, tuple(manifest.splits)))
