"""Which record item i of `Dataset.patches` is cut from, and where: at random, or around a given point."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from voxelbeam.dataset import checks
from voxelbeam.dataset.balance import groups_of
from voxelbeam.dataset.selection import CaseEntry, Selection
from voxelbeam.errors import UsageError, some
from voxelbeam.geometry import Shape, in_millimetres, triple

Centre = tuple[str, Sequence[float]]
_TO_RAS = {"LPS": (-1, -1, 1), "RAS": (1, 1, 1)}


class Place(NamedTuple):
    case: CaseEntry
    record: int
    """Among the case's own."""
    centre: Shape | None = None
    """A voxel of that record. Without one, the sampler chooses."""


class _Group:
    """Some cases' records, in a shuffled order."""

    def __init__(self, cases: Sequence[CaseEntry], seed: int) -> None:
        self._cases, self._starts = cases, np.cumsum([0, *(case.records for case in cases)])
        self._order = np.random.default_rng((seed, 0)).permutation(int(self._starts[-1]))

    def place(self, turn: int, turns: int, random: np.random.Generator | None) -> Place:
        """With `random`, a last pass that is cut short does not leave out the same records in every epoch."""
        records = len(self._order)
        if random and turn >= turns - turns % records:
            number = int(random.integers(records))
        else:
            number = int(self._order[turn % records])
        case = int(self._starts.searchsorted(number, side="right")) - 1
        return Place(self._cases[case], number - int(self._starts[case]))


@dataclass(frozen=True)
class InTurn:
    """Items pass through all records again and again. With `balance`, each round of items has one of each word.

    The order is the same in every process even without a seed, since ranks share the items out by their indices.
    """

    selection: Selection
    length: int
    seed: int | None
    balance: str | None

    def place(self, index: int, random: np.random.Generator) -> Place:
        groups = self._groups
        turn, within = divmod(index, len(groups))
        if groups[1:]:  # In a fixed order, each of two ranks would get one word alone.
            is_cut_short = self.seed is None and turn == self.length // len(groups)
            shuffle = random if is_cut_short else np.random.default_rng((self.seed or 0, 2, turn))
            within = int(shuffle.permutation(len(groups))[within])
        return groups[within].place(turn, self.length // len(groups), random if self.seed is None else None)

    @cached_property
    def _groups(self) -> list[_Group]:
        return [_Group(cases, self.seed or 0) for cases in groups_of(self.selection, self.balance)]

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the groups, which grow with the dataset."""
        return InTurn, (self.selection, self.length, self.seed, self.balance)

    def __str__(self) -> str:
        """What a sequence's `repr` adds for it."""
        only = sorted(self.selection.only or ())
        return f", balance={self.balance}" * bool(self.balance) + f", cases={_digest(only)}" * bool(only)


@dataclass(frozen=True, eq=False)
class AroundPoints:
    """Item i lies around point i."""

    selection: Selection
    points: NDArray[np.int64]
    """For each, its case's place in `selection.cases`, and the nearest voxel's D, H and W."""

    @classmethod
    def checked(cls, selection: Selection, centres: Iterable[Centre], space: str | None) -> Self:
        """The arguments `centres` and `space`."""
        if space is None:
            raise UsageError(
                'centres need space="LPS", as DICOM, ITK and LUNA16 count, or space="RAS", as NIfTI and nibabel do.'
            )
        signs = _TO_RAS[checks.one_of("space", space, _TO_RAS)]
        case_ids, world = _parsed(centres)
        selection = selection.of_cases(case_ids, "centres")
        places = {case.case_id: place for place, case in enumerate(selection.cases)}
        numbers = np.array([places[case_id] for case_id in case_ids])
        voxels, outside = np.empty(world.shape, np.int64), np.empty(len(world), bool)
        by_case = np.argsort(numbers, kind="stable")
        for own in np.split(by_case, np.flatnonzero(np.diff(numbers[by_case])) + 1):
            case = selection.cases[numbers[own[0]]]
            found = _nearest_voxels(case, world[own] * signs)
            depth, *plane = case.record_shape
            outside[own] = ((found < 0) | (found >= (depth * case.records, *plane))).any(axis=1)
            voxels[own] = found.clip(-1, 1 << 31)
        if outside.any():
            named = (f"{n} ({case_ids[n]} at {tuple(world[n].tolist())})" for n in np.flatnonzero(outside))
            raise UsageError(
                f"Of the {len(world):,} centres, {outside.sum():,} lie outside their case's stored voxels: "
                f"{some(named, 3)}. Check that they are x, y, z in mm in the space {space}, and any --crop."
            )
        return cls(selection, np.column_stack([numbers, voxels]))

    @property
    def length(self) -> int:
        return len(self.points)

    def place(self, index: int, random: np.random.Generator) -> Place:
        number, depth, row, column = self.points[index].tolist()
        case = self.selection.cases[number]
        record, depth = divmod(depth, case.record_shape[0])
        return Place(case, record, (depth, row, column))

    def __str__(self) -> str:
        return f", centres={_digest(self.points.tolist())}"


def _parsed(centres: Iterable[Centre]) -> tuple[list[str], NDArray[np.float64]]:
    case_ids, points = [], []
    for number, centre in enumerate(checks.listed(centres)):
        try:
            case_id, point = centre
            points.append(triple(np.asarray_chkfinite(point, np.float64).reshape(3)))
        except (TypeError, ValueError):
            raise checks.refusal(f"centres[{number}]", centre, "give (case_id, (x, y, z)), in mm.") from None
        case_ids.append(case_id)
    return case_ids, np.array(points)


def _nearest_voxels(case: CaseEntry, world: NDArray[np.float64]) -> NDArray[np.float64]:
    """Their D, H and W within the stored case, from RAS."""
    if not (case.grid and case.grid.affine):
        raise UsageError(
            f"centres: the files of {case.case_id} do not say where they lie, so no point can be found."
        )
    to_voxels = np.linalg.inv(np.array(in_millimetres(case.grid).affine))
    voxels: NDArray[np.float64] = (world @ to_voxels[:3, :3].T + to_voxels[:3, 3])[:, ::-1] - case.origin
    return np.floor(voxels + 0.5)


def _digest(items: Sequence[object]) -> str:
    return xxhash.xxh3_64_hexdigest(repr(items).encode())
