"""The kinds of image in a series: those of one grid, type and echo, joined where they follow each other."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voxelbeam.errors import BadFile
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Correction
from voxelbeam.transforms.formats.dicom.copies import without_equal_repeats
from voxelbeam.transforms.formats.dicom.images import Image, Pile, are_parallel, like_geometries
from voxelbeam.transforms.formats.dicom.stack import axes_of

ONE_EXPORT = "Keep the files of one acquisition, or export the series again."

_JOINED = Correction(2, "Slices that follow each other are now one volume, whatever their image types.")
_REPEATED = Correction(2, "Images that repeat a position are now copies or frames, and no fault.")
# In steps. So slices that are missing where two parts meet are a fault, and not two halves.
_WIDEST_JOINT = 3.5
_SAME_STEP = 0.1


@dataclass(frozen=True)
class Kind:
    """The images of one size, plane, type and echo, with any that carry on from them."""

    pile: Pile
    corrections: tuple[Correction, ...] = ()


def kinds_of(images: Sequence[Image]) -> tuple[list[Kind], list[Entry], list[Entry]]:
    """The kinds among a series' `images`, the files that are copies, and those that are lone strays."""
    for image in images:
        if not image.frame.plane.is_complete:
            cause = "It does not state its position, orientation and pixel spacing."
            raise BadFile(image.path, cause, "Export it again, with its geometry.")
    by_grid: dict[object, dict[object, list[Image]]] = defaultdict(lambda: defaultdict(list))
    for image, geometry in zip(images, like_geometries(images), strict=True):
        by_grid[image.size, geometry][traits(image)].append(image)
    kinds = []
    for _, by_traits in sorted(by_grid.items()):
        piles = (pile for _, alike in sorted(by_traits.items()) for pile in _by_echo(Pile(alike)))
        kinds += _joined(list(map(_without_copies, piles)))
    kept = {image.header.file for kind in kinds for image in kind.pile.images}
    copies = [file for file in dict.fromkeys(image.header.file for image in images) if file not in kept]
    kinds, strays = _without_strays(kinds)
    return kinds, copies, strays


def traits(image: Image) -> tuple[str, str, bool, tuple[int, int]]:
    encoding = image.header.encoding
    assert encoding
    return image.frame.image_type, image.frame.component, encoding.frames > 1, image.size[:2]


def _by_echo(pile: Pile) -> list[Pile]:
    """An echo time may drift from slice to slice. It parts volumes only where they share a plane."""
    if not pile.has_repeats or all(len({image.frame.echo for image in plane}) == 1 for plane in pile.planes):
        return [pile]
    echoes = sorted({image.frame.echo for image in pile.images})
    return [Pile(image for image in pile.images if image.frame.echo == echo) for echo in echoes]


def _without_copies(pile: Pile) -> Kind:
    return Kind(Pile(without_equal_repeats(pile.planes)), (_REPEATED,)) if pile.has_repeats else Kind(pile)


def _joined(kinds: list[Kind]) -> list[Kind]:
    """Each of the `kinds`, which share a grid, joins the likest that it carries on from."""
    if kinds[1:] and _make_one_stack([kind.pile for kind in kinds]):
        return [_merged(kinds)]
    chains: list[Kind] = []
    for kind in sorted(kinds, key=lambda kind: kind.pile.depths[0]):
        fitting = [chain for chain in chains if _follow_each_other(chain.pile, kind.pile)]
        if chain := min(fitting, key=lambda chain: _unlikeness(chain.pile, kind.pile), default=None):
            chains[chains.index(chain)] = _merged([chain, kind])
        else:
            chains.append(kind)
    return chains if len(chains) == len(kinds) else _joined(chains)


def _merged(kinds: Sequence[Kind]) -> Kind:
    corrections = [*(one for kind in kinds for one in kind.corrections), _JOINED]
    return Kind(
        Pile(image for kind in kinds for image in kind.pile.images), tuple(dict.fromkeys(corrections))
    )


def _make_one_stack(piles: Sequence[Pile]) -> bool:
    """Whether they lie evenly on one line together, however they alternate."""
    whole = Pile(image for pile in piles for image in pile.images)
    if whole.has_repeats or len(whole.depths) < 3 or are_rivals(piles):
        return False
    return whole.as_stack.is_even and not whole.as_stack.crooked_slice()


def _unlikeness(one: Pile, other: Pile) -> tuple[bool, float, int]:
    first, second = one.first.frame, other.first.frame
    words = set(first.image_type.split("\\")) ^ set(second.image_type.split("\\"))
    return first.component != second.component, abs(first.echo - second.echo), len(words)


def _follow_each_other(one: Pile, other: Pile) -> bool:
    nearest, step = float(other.distances_to(one).min()), max(one.step, other.step) or one.thickness
    if nearest < one.same_plane or len(one.planes[0]) != len(other.planes[0]) or are_rivals([one, other]):
        return False
    whole = Pile([*one.images, *other.images]).as_stack
    if whole.crooked_slice():
        return False
    is_next = abs(nearest - step) <= _SAME_STEP * step
    if one.overlaps(other):
        return is_next or whole.is_even
    # A lone image that lies off the grid is a projection or the like.
    return nearest <= _WIDEST_JOINT * step if one.step and other.step else is_next


def are_rivals(piles: Sequence[Pile]) -> bool:
    """Whether they show the same tissue twice, where interleaved passes would fill each other's gaps."""
    if not all(pile.is_gapless for pile in piles):
        return False
    return any(
        one.overlaps(other) and other.distances_to(one).min() < (1 - _SAME_STEP) * min(one.step, other.step)
        for one, other in itertools.pairwise(piles)
    )


def _without_strays(kinds: list[Kind]) -> tuple[list[Kind], list[Entry]]:
    """A lone image is a volume only where its series has no stack and no other plane."""
    stacks = [kind for kind in kinds if len(kind.pile.images) > 1]
    lone = [kind.pile.first for kind in kinds if len(kind.pile.images) == 1]
    if not stacks and all(are_parallel(lone[0].frame, image.frame) for image in lone):
        return kinds, []
    for image, other in itertools.product(lone, (kind.pile.first for kind in stacks)):
        if traits(image)[:3] == traits(other)[:3] and are_parallel(image.frame, other.frame):
            cause = f"Its size, spacing or echo differs from its series', as in {other.path}."
            raise BadFile(image.path, cause, ONE_EXPORT)
    return stacks, list(dict.fromkeys(image.header.file for image in lone))


def variant(kind: Kind, kinds: Sequence[Kind]) -> str:
    """The words that tell a kind from the others of its series, by which `--modalities` can pick it."""
    frame, frames = kind.pile.first.frame, [other.pile.first.frame for other in kinds]
    words = []
    if len({other.component for other in frames}) > 1:
        words.append(frame.component or "magnitude")
    alike = [other for other in frames if other.component == frame.component]
    if len(echoes := sorted({other.echo for other in alike})) > 1:
        words.append(f"echo{echoes.index(frame.echo) + 1}")
    shared = set.intersection(*(set(other.image_type.split("\\")) for other in alike))
    words += [word.lower() for word in frame.image_type.split("\\") if word and word not in shared]
    if kind.pile.first.header.modality == "RTDOSE":  # Its DoseSummationType, such as plan or beam.
        words = list(filter(None, dict.fromkeys([*words, frame.image_type.rpartition("\\")[2].lower()])))
    if not all(are_parallel(frame, other) for other in alike):
        words.append(("sagittal", "coronal", "axial")[np.abs(axes_of(frame.plane.orientation)[2]).argmax()])
    return " ".join(words)
