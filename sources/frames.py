"""`--frames`: the volumes of a scan with a fourth axis become channels, or cases."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from voxelbeam.errors import BadFile, Fault, plural, some
from voxelbeam.manifest import Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.file_map import CachePaths, FileReader
from voxelbeam.sources.listing import Listing
from voxelbeam.storage import Entry
from voxelbeam.threads import HEADERS_AT_ONCE, in_order
from voxelbeam.transforms.case import Case, Source
from voxelbeam.transforms.formats import FORMATS, open_scan, split_suffix
from voxelbeam.transforms.formats.in_memory import ArraySource

_ONE = ("",)
_UNLABELLED_FRAME = (
    "Label it, or leave such frames out with --unlabelled skip. With --unlabelled test, all frames of its subject "
    "go to the test split."
)

Words = tuple[str, ...]
"""One for each frame of a scan, as `t3` or `b1000`."""


class FrameChannels(NamedTuple):
    """The channels that one channel's frames become."""

    words: Words
    notices: tuple[Notice, ...]

    @classmethod
    def of(cls, name: str, by_case: Mapping[str, Words]) -> "FrameChannels":
        """They are as many as most cases have, and are named as their frames where all cases' agree."""
        counts = Counter(map(len, by_case.values()))
        count = max(counts, key=lambda count: (counts[count], count), default=1)
        spellings = Counter(words for words in by_case.values() if len(words) == count)
        if count == 1 or len(spellings) == 1:
            return cls(next(iter(spellings)) if count > 1 else _ONE, ())
        usual = max(sorted(spellings), key=spellings.__getitem__)
        others = [case for case, words in by_case.items() if len(words) == count and words != usual]
        message = (
            f"The frames of {name} are {some(usual)} in most cases, but {some(by_case[others[0]])} or the like in "
            "some. Each channel takes them by their order. To take them by b-value, name each in --modalities."
        )
        numbered = tuple(f"t{number}" for number in range(1, count + 1))
        return cls(numbered, (notice("other_frames", message, sorted(others)),))

    def names(self, name: str) -> list[str]:
        return [f"{name}_{word}" if word else name for word in self.words]

    def faults(self, place: str, count: int) -> list[Fault]:
        """Those of a scan with `count` frames."""
        cause = (
            f"It has {plural(count, 'frame')}, and --frames channels takes {len(self.words):,} of each case."
        )
        remedy = "Give every case as many, or make a case of each frame with --frames cases."
        return [] if count == len(self.words) else [Fault(place, cause, remedy)]


def unequal_frames(place: str, counts: Sequence[int]) -> list[Fault]:
    """The faults of a case under `--frames cases`, whose channels have so many frames. One goes with any."""
    several = sorted(set(counts) - {1})
    cause = f"Its channels have {' and '.join(map(str, several))} frames, so they make no cases together."
    return [Fault(place, cause, "Build each of them by itself, with --modalities.")] if several[1:] else []


def shared_labels(cases: Sequence[str]) -> tuple[Notice, ...]:
    message = (
        "Some scans have one label for all of their frames, and each frame's case takes it. That is wrong where "
        "the anatomy moves. To label only some frames, give a 4-D label that is empty in the others."
    )
    return (notice("label_for_all_frames", message, cases),) if cases else ()


def with_frames(collection: Collection, listing: Listing, recipe: Recipe) -> Collection:
    """`collection`, with the frames in its files made into what `recipe.frames` says."""
    if not recipe.frames or collection.kind != "volumes":
        return collection
    words = in_order(
        lambda case: [_frames_in(source, recipe) for source in case.images if not case.faults],
        collection.cases,
        HEADERS_AT_ONCE,
    )
    framed = list(zip(collection.cases, words, strict=True))
    if recipe.frames == "channels":
        return _as_channels(collection, framed)
    return _as_cases(collection, framed, listing, recipe)


def _frames_in(source: Source, recipe: Recipe) -> Words | None:
    """None for a faulty file, which the survey reports. One frame where the layout has named all that it holds."""
    if not (FORMATS[source.format].suffixes or isinstance(source, ArraySource)):
        return _ONE
    with ExitStack() as files, suppress(BadFile):
        scan = open_scan(source, files, recipe)
        words = scan.frame_names
        return words if words[1:] and scan.channels == len(words) * source.channels else _ONE
    return None


_Framed = Sequence[tuple[Case, list[Words | None]]]


def _as_channels(collection: Collection, framed: _Framed) -> Collection:
    widths = _usual_widths([case for case, found in framed if found], len(collection.channels))

    def is_usual(case: Case) -> bool:
        own = {start: len(source.take) for start, source in case.placed_images.items()}
        return own == {start: width for start, width in widths.items() if start not in case.missing_channels}

    sound = {
        case.case_id: dict(zip(case.placed_images, found, strict=True))
        for case, found in framed
        if found and is_usual(case)
    }
    plans = {
        start: FrameChannels.of(
            collection.channels[start], {name: w for name, own in sound.items() if (w := own.get(start))}
        )
        for start in widths
    }

    def widened(case: Case) -> Case:
        images, faults = [], list(case.faults)
        for start, source in case.placed_images.items():
            words, plan = sound[case.case_id][start], plans[start]
            faults += plan.faults(source.file.path, len(words)) if words else []
            count = source.channels * len(words or plan.words)
            is_plain = count == source.channels
            images.append(source if is_plain else replace(source, channels=count, take=tuple(range(count))))
        return replace(case, images=tuple(images), faults=tuple(faults))

    channels = [
        (index, plan.names(collection.channels[index])[frame])
        for start, plan in plans.items()
        for frame in range(len(plan.words))
        for index in range(start, start + widths[start])
    ]
    return replace(
        collection,
        cases=[widened(case) if case.case_id in sound else case for case in collection.cases],
        notices=(*collection.notices, *(one for plan in plans.values() for one in plan.notices)),
    ).with_channels(channels)


def _usual_widths(cases: Sequence[Case], channels: int) -> dict[int, int]:
    """How many channels the file that begins at each mostly holds already, as colours. Its frames have as many."""
    counts = Counter((start, len(one.take)) for case in cases for start, one in case.placed_images.items())
    commonest = dict(pair for pair, _ in reversed(counts.most_common()))
    widths: dict[int, int] = {}
    while (start := sum(widths.values())) < channels:
        widths[start] = min(commonest.get(start, 1), channels - start)
    return widths


def _as_cases(collection: Collection, framed: _Framed, listing: Listing, recipe: Recipe) -> Collection:
    labels = [label for case, found in framed if any(w and w[1:] for w in found) for label in case.labels]
    marked = _marked_frames(labels, listing, recipe)
    cases, shared = [], []
    for case, found in framed:
        counts = [len(words or _ONE) for words in found]
        words = max((words or _ONE for words in found), key=len, default=_ONE)
        faults = unequal_frames(case.place, counts)
        for label in case.labels if words[1:] else ():
            if len(marked[label]) not in (1, len(words)):
                cause = f"It has {len(marked[label]):,} frames, and its image has {len(words):,}."
                faults.append(Fault(label.file.path, cause, "Give it a frame for each of the image's."))
        if faults or not words[1:]:
            cases.append(replace(case, faults=(*case.faults, *faults)))
            continue
        shared += [case.case_id] if any(len(marked[label]) == 1 for label in case.labels) else []
        cases += _of_each_frame(case, words, counts, marked)
    return replace(collection, cases=cases, notices=(*collection.notices, *shared_labels(shared)))


def _of_each_frame(
    case: Case, words: Words, counts: Sequence[int], marked: Mapping[Source, tuple[bool, ...]]
) -> Iterator[Case]:
    def cut(source: Source, count: int, frame: int) -> Source:
        take = tuple(frame * source.channels + index for index in source.take)
        return replace(source, channels=source.channels * count, take=take) if count > 1 else source

    for frame, word in enumerate(words):
        is_labelled = any(len(marked[label]) == 1 or marked[label][frame] for label in case.labels)
        no_label = case.no_label
        if case.labels and not is_labelled:
            no_label = Fault(case.labels[0].file.path, f"Its frame {word} is empty.", _UNLABELLED_FRAME)
        yield replace(
            case,
            case_id=f"{case.case_id}_{word}",
            images=tuple(
                cut(source, count, frame) for source, count in zip(case.images, counts, strict=True)
            ),
            labels=tuple(cut(label, len(marked[label]), frame) for label in case.labels if is_labelled),
            subject=case.subject or case.case_id,
            no_label=no_label,
            frame_of=case.case_id,
        )


@dataclass(frozen=True)
class MarkedFrames:
    files: tuple[Entry, ...]
    marked: tuple[bool, ...]


def _marked_frames(
    labels: Sequence[Source], listing: Listing, recipe: Recipe
) -> dict[Source, tuple[bool, ...]]:
    """For each frame of each label, whether it marks anything. The workers read those that are one file."""
    counts = in_order(lambda label: len(_frames_in(label, recipe) or _ONE), labels, HEADERS_AT_ONCE)
    framed = [label for label, count in zip(labels, counts, strict=True) if count > 1]
    plain = sorted(
        {label.file for label in framed if label == _source_at(label.file)}, key=lambda file: file.path
    )
    read = {found.files[0]: found.marked for found in listing.map_files(_READER, plain)} if plain else {}
    return dict.fromkeys(labels, (True,)) | {
        label: read.get(label.file) or _marked(label, recipe) for label in framed
    }


def _source_at(file: Entry) -> Source | None:
    found = split_suffix(file.path, pictures=True)
    return Source(file, found[2].name) if found else None


def _read_marked(file: Entry) -> MarkedFrames:
    source = _source_at(file)
    assert source
    return MarkedFrames((file,), _marked(source, Recipe()))


def _marked(label: Source, recipe: Recipe) -> tuple[bool, ...]:
    with ExitStack() as files:
        scan = open_scan(label, files, recipe)
        with suppress(BadFile):
            return tuple(bool(frame.any()) for frame in scan.read_image())
        return (True,) * scan.channels  # The survey reports it.


_READER = FileReader(
    "Reading labels",
    _read_marked,
    MarkedFrames,
    MarkedFrames,
    cache=CachePaths(".frames", "v1/labels", "v1/all.gz"),
)
