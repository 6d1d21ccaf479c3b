"""Which of a BIDS tree's labels are wanted, and which image each was drawn on."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from voxelbeam.errors import UsageError, some
from voxelbeam.recipe import Recipe
from voxelbeam.sources.labels import named_truth, wants_labels
from voxelbeam.sources.layouts.bids_files import File, entities_in, without_ome
from voxelbeam.transforms.scan.structures import class_of

LABEL_NAME = re.compile(r"(?<!prob)seg|mask|msk$|label|lesion|roi\b|manual", re.IGNORECASE)
_OTHER_SCAN = {"run", "acq", "task", "space"}
"""Images that differ in one of these never share a label."""
_OF_IMAGES = _OTHER_SCAN | {"ce", "trc", "stain", "rec", "dir", "echo", "flip", "inv", "mt", "part", "res"}
_OF_LABELS = {"desc", "label", "seg", "atlas"}
_OWN_SPACE = "orig"


@dataclass(frozen=True, slots=True)
class Label:
    file: File
    name: str
    """What follows the image's own name, as in sub-01_T2w_lesion-manual, or else all after the case's."""
    bare_name: str
    """The same, without the entities of its image."""
    entities: Mapping[str, str]
    """Those of its image."""
    image_suffix: str
    """In lower case, if it gives one."""

    @property
    def kind(self) -> str:
        return f"{self.file.pipeline}/{self.bare_name}"

    def names(self) -> tuple[str, ...]:
        """What `--truth` may call it. Release 0.2.0 did not see the image's name in that of an `.ome.tif`."""
        whole = (self.name, self.bare_name, *(["_".join(self.file.words)] if self.file.is_ome else []))
        return (*whole, *(f"{self.file.pipeline}/{name}" for name in whole))


def truth_patterns(recipe: Recipe) -> list[str]:
    truth = named_truth(recipe)
    return [without_ome(pattern.strip().lower()) for pattern in truth.split(",")] if truth else []


class Labels:
    """The wanted ones among the `derived` files or, if there are none, among those `beside` the `images`."""

    def __init__(
        self, derived: Iterable[File], beside: Iterable[File], images: Sequence[File], recipe: Recipe
    ) -> None:
        self._recipe, self._patterns = recipe, truth_patterns(recipe)
        self._suffixes = {image.suffix.lower() for image in images}
        self._keys = _OF_IMAGES | ({key for image in images for key in image.entities} - _OF_LABELS)
        self._named = entities_in(re.split(r"[,/_*\s]", named_truth(recipe)))
        self.are_masks = bool(recipe.classes) or any(sign in named_truth(recipe) for sign in ",*?")
        """Whether each is the mask of one structure."""
        self.by_case: dict[str, list[Label]] = defaultdict(list)
        groups = (derived, beside) if wants_labels(recipe) else ()
        for label in self._chosen([list(map(self._label, files)) for files in groups]):
            self.by_case[label.file.case_id].append(label)

    def _label(self, file: File) -> Label:
        places = [place for place, word in enumerate(file.words[:-1]) if word.lower() in self._suffixes]
        words = file.words[places[-1] + 1 :] if places else file.words
        bare = [word for word in words[:-1] if word.lower().partition("-")[0] not in self._keys]
        entities = {key: value for key, value in file.entities.items() if key in self._keys}
        if any(word.lower().startswith("space-") for word in file.words):
            entities.setdefault("space", _OWN_SPACE)
        return Label(
            file,
            "_".join(words),
            "_".join([*bare, file.suffix]),
            entities,
            file.words[places[-1]].lower() if places else "",
        )

    def _chosen(self, groups: Sequence[Sequence[Label]]) -> list[Label]:
        chosen = next(filter(None, map(self._wanted, groups)), [])
        if not chosen and self._patterns and not self._recipe.fit_from:
            labels = [label for group in groups for label in group]
            kinds = some(sorted({label.kind for label in _likely(labels) or labels}), 20) or "none"
            raise UsageError(
                f"--truth {self._recipe.truth} names no label of this dataset. There are: {kinds}."
            )
        if len(kinds_chosen := {label.kind for label in chosen}) > 1 and not self.are_masks:
            raise UsageError(
                f"There are several kinds of label: {some(sorted(kinds_chosen), 20)}. Name one with --truth, or "
                "make classes of several masks with --truth A,B or --classes."
            )
        # The order of a case's masks counts in its identity.
        places: dict[tuple[str, str], int] = {}
        return sorted(chosen, key=lambda one: places.setdefault((one.file.pipeline, one.name), len(places)))

    def _wanted(self, labels: Sequence[Label]) -> list[Label]:
        """By their names, by their suffixes, or else by their folder in `derivatives/`."""
        if not self._patterns:
            return _likely(labels)

        by_name = [label for label in labels if self._matches(*label.names())]
        if by_name and not self.are_masks:
            return by_name
        found = [label for label in labels if self._matches(*label.names(), label.file.suffix)]
        return found or [label for label in _likely(labels) if label.file.pipeline.lower() in self._patterns]

    def _matches(self, *names: str) -> bool:
        return any(fnmatch.fnmatchcase(name.lower(), own) for name in names for own in self._patterns)

    def needs_bare_name(self, label: Label) -> bool:
        """Whether `--truth` names it only without its image's entities."""
        whole = (label.name, f"{label.file.pipeline}/{label.name}", label.file.suffix)
        return self._matches(*label.names()) and not self._matches(*whole)

    def fits_case(self, label: Label, images: Sequence[File], siblings: Sequence[File]) -> bool:
        """A label that names its image's suffix must fit a channel of that suffix, if the case has one."""
        named = [image for image in images if image.suffix.lower() == label.image_suffix]
        return any(self.fits(label, image, siblings) for image in named or images)

    def fits(self, label: Label, image: File, siblings: Sequence[File]) -> bool:
        """Whether `label` may go with `image`, which is one of its case's images, the `siblings`."""
        stated = _OTHER_SCAN & {key for sibling in siblings for key in sibling.entities}
        # To name an entity in --truth is to say that such a label suits the channels.
        waived = {key for key, value in label.entities.items() if self._named.get(key) == value} - stated
        apart = _apart(label, image)
        is_nearest = not any(_apart(label, rival) < apart for rival in self._rivals(label, image, siblings))
        return is_nearest and _lacking(label, image) <= waived

    def is_in_doubt(self, label: Label, images: Sequence[File], siblings: Sequence[File]) -> bool:
        """Whether `label` could as well be that of a sibling of each of the `images` that it fits."""
        others = [sibling for sibling in siblings if sibling not in images]
        return all(
            "space" in (apart := _apart(label, image))
            or any(
                apart.intersection(_differing(rival, image)) for rival in self._rivals(label, image, others)
            )
            for image in images
            if self.fits(label, image, siblings)
        )

    def _rivals(self, label: Label, image: File, siblings: Sequence[File]) -> list[File]:
        """The other images of the same suffix that have all that the label's name gives."""
        if label.image_suffix not in ("", image.suffix.lower()):
            return []
        alike = (other for other in siblings if other.suffix == image.suffix and other != image)
        return [other for other in alike if not _lacking(label, other)]

    def structure_names(self, fitting: Iterable[Sequence[Label]]) -> dict[str, str]:
        """Shorter names for the masks, each case's in turn, that an entity of their images would keep apart."""
        names, doubled = defaultdict(set), set()
        for labels in fitting:
            own = defaultdict(set)
            for label in labels:
                names[label.bare_name].add(label.name)
                own[label.bare_name].add(label.name)
            doubled |= {bare for bare, whole in own.items() if len(whole) > 1}
        pairs = [(name, bare) for bare, whole in names.items() for name in whole if name != bare]
        if classes := self._recipe.classes:
            return {
                name: bare for name, bare in pairs if class_of(bare, classes) and not class_of(name, classes)
            }
        return {name: bare for name, bare in pairs if len(names[bare]) > 1 and bare not in doubled}

    def nearest(
        self, labels: Sequence[Label], images: Sequence[File], siblings: Sequence[File]
    ) -> list[Label]:
        """Of `labels` that fit and are alike, that of the first channel, and the one that names it most fully."""

        def rank(label: Label) -> tuple[bool, int, int]:
            return min(
                (label.image_suffix != image.suffix.lower(), place, -len(label.entities))
                for place, image in enumerate(images)
                if self.fits(label, image, siblings)
            )

        best = min(map(rank, labels))
        return [label for label in labels if rank(label) == best]


def _likely(labels: Sequence[Label]) -> list[Label]:
    return [label for label in labels if LABEL_NAME.search(label.bare_name)]


def _lacking(label: Label, image: File) -> set[str]:
    """The label's entities that the image has not. Without a space, a T1w lies in space-T1w."""
    own = {*image.entities.items()}
    if "space" not in image.entities:
        own |= {("space", _OWN_SPACE), ("space", image.suffix.lower())}
    return {key for key, _ in label.entities.items() - own}


def _apart(label: Label, image: File) -> set[str]:
    """What tells the image from other scans, and is not in the label's name."""
    return (_OTHER_SCAN & image.entities.keys()) - label.entities.keys()


def _differing(one: File, other: File) -> set[str]:
    return {key for key, _ in one.entities.items() ^ other.entities.items()}
