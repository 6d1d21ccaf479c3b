"""BIDS: `sub-*/` folders of scans, with their labels under `derivatives/` or beside them."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from voxelbeam import storage
from voxelbeam.errors import BadFile, UsageError, some
from voxelbeam.manifest import Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import UNWANTED_CHANNELS, CaseFiles, Missing, Role, best_format, make_cases
from voxelbeam.sources.collection import Collection, LayoutFit, Sign
from voxelbeam.sources.labels import wants_labels
from voxelbeam.sources.layouts import pairs
from voxelbeam.sources.layouts.bids_classes import classes_of
from voxelbeam.sources.layouts.bids_files import File, Tree, tree_of
from voxelbeam.sources.layouts.bids_labels import LABEL_NAME, Label, Labels, truth_patterns
from voxelbeam.sources.listing import Listing
from voxelbeam.sources.tables import Table, read_table, wanted_columns
from voxelbeam.text import read_text
from voxelbeam.transforms.case import Correction

LOOKS_FOR = "sub-*/ folders beside dataset_description.json, or rawdata/sub-*/ beside derivatives/"
_NO_CHANNELS = ("func", "dwi", "fmap", "perf")
"""Folders of time series and field maps, which are channels only if `--modalities` names them."""
_NO_CHANNEL_SUFFIXES = ("photo", "defacemask", "xfm")
_OF_CONTRAST = {"ce": "", "part": "mag"}
"""The entities that change what an image's values mean, each with what its absence stands for."""
_SHELL = 100
_OF_OTHER_IMAGES = "labels of other images than the channels"


def recognise(listing: Listing, recipe: Recipe) -> Sign | None:
    tree = tree_of(listing)
    if not tree.raw:
        return None
    if tree.is_described or recipe.layout == "bids":
        return Sign(tree.raw[0].scan.path, LayoutFit.DECLARED)
    # Without a description it is told by names alone, and yields to files that pair up as they are.
    paired = pairs.recognise(listing, recipe)
    return (
        None if paired and paired.fit == LayoutFit.PAIRED else Sign(tree.raw[0].scan.path, LayoutFit.PAIRED)
    )


def collect(listing: Listing, recipe: Recipe) -> Collection:
    tree = tree_of(listing)
    study = _Study(tree, recipe)
    collection = make_cases(study.case_files(), study.channels, recipe)
    classes, notices = classes_of(study.class_values, listing)
    if classes.names:
        study.corrected("dseg.tsv now names the classes.")
    if tree.is_nested:
        study.corrected("Scans in sub-*/ folders are now one BIDS dataset with the derivatives/ beside them.")
    originals = tuple(f"{root}/sourcedata/" for root in tree.roots)
    extras = study.extras | {
        e.path: "files under sourcedata/" for e in listing.entries if e.path.startswith(originals)
    }
    extras |= dict.fromkeys((entry.path for entry in listing.ending(".bval", ".bvec", ".tsv.gz")), "sidecars")
    wanted = wanted_columns(recipe)
    tables = tuple(_tables(listing, tree)) if wanted else ()
    return replace(
        collection,
        classes=classes,
        notices=(
            *collection.notices,
            *study.notices(),
            *notices,
            *_b_value_notices(collection, listing, recipe),
        ),
        left_out=collection.left_out | study.left_out,
        extras=collection.extras | extras,
        tables=tables,
        unused_columns={table.path: table.headings_but({table.key, *wanted}) for table in tables},
        corrections=tuple(study.corrections),
    )


class _Study:
    """Sorts a tree's files into channels and labels, and keeps the reasons for the rest."""

    def __init__(self, tree: Tree, recipe: Recipe) -> None:
        self._recipe = recipe
        self.left_out: dict[str, str] = {}
        self.corrections = [
            Correction(1, "A BIDS dataset is now read as one: a case is a session or a sample.")
        ]
        self.class_values: list[File] = []
        """The labels that are read, unless they are masks."""
        self._in_doubt: list[str] = []
        images, derived, beside = _by_role(tree, recipe)
        self.channels = recipe.modalities or _usual_channels(images)
        if beside and not (recipe.modalities and (derived or not wants_labels(recipe))):
            self.corrected("A mask or segmentation beside its image is now a label, and no channel.")
        self._labels = Labels(derived, beside, images, recipe)
        self._images: dict[str, list[File]] = defaultdict(list)
        for file in images:
            self._images[file.case_id].append(file)
        subjects = {case_id.partition("_")[0] for case_id in self._images}
        others = (
            file.scan.path for file in (*derived, *beside) if file.case_id.partition("_")[0] in subjects
        )
        self.extras = dict.fromkeys(others, "derivatives that --truth does not name")
        self._candidates = dict(self._cases())
        """Of each case, for each channel."""

    def corrected(self, sentence: str) -> None:
        if Correction(2, sentence) not in self.corrections:
            self.corrections.append(Correction(2, sentence))

    def _cases(self) -> Iterator[tuple[str, list[list[File]]]]:
        for case_id, files in self._images.items():
            if any(file.has(name) for file in files for name in self.channels):
                yield case_id, [self._of_channel(name, files) for name in self.channels]
                continue
            for file in files:
                if _is_channel(file):
                    self.left_out[file.scan.path] = "sessions or samples with none of the channels"
                else:
                    self.extras[file.scan.path] = UNWANTED_CHANNELS

    def _of_channel(self, channel: str, files: Sequence[File]) -> list[File]:
        """T1w is not ce-gad_T1w, if that is a channel too or there is a T1w without the entity."""
        matching = [file for file in files if file.has(channel)]
        narrower = [name for name in self.channels if _words(channel.split("_")) < _words(name.split("_"))]
        own = [file for file in matching if not any(map(file.has, narrower))]
        names = [_words(file.words) for file in [file for file in own if not file.scan.is_picture] or own]
        own = [file for file in own if not any(name < _words(file.words) for name in names)]
        earlier = best_format([file.scan for file in matching], {})
        if len(earlier) == 1 and not any(file.scan == earlier[0] for file in own):
            self.corrected(
                "A channel is now the image with the fewest further entities, and no other channel's."
            )
        if not self._recipe.modalities:
            variants = (file.scan.path for file in matching if file not in own and not file.scan.is_picture)
            self.left_out |= dict.fromkeys(
                variants, "images with further entities, which --modalities can name"
            )
        return own

    def _chosen(self, case_id: str) -> list[File]:
        return [file for files in self._candidates[case_id] for file in files]

    def case_files(self) -> Iterator[CaseFiles]:
        labels = self._labels
        fitting: dict[str, list[Label]] = defaultdict(list)
        for case_id, own in labels.by_case.items():
            if case_id in self._candidates:
                chosen, siblings = self._chosen(case_id), self._images[case_id]
                fitting[case_id] = [one for one in own if labels.fits_case(one, chosen, siblings)]
            else:
                self.left_out |= {
                    one.file.scan.path: "labels of sessions or samples without images" for one in own
                }
        renamed = labels.structure_names(fitting.values()) if labels.are_masks else {}
        if renamed or any(labels.needs_bare_name(one) for own in fitting.values() for one in own):
            self.corrected("A label's name no longer holds its image's run or other entities.")
        for case_id, candidates in self._candidates.items():
            files, own = self._images[case_id], fitting[case_id]
            others = [label for label in labels.by_case.get(case_id, ()) if label not in own]
            (self.extras if own else self.left_out).update(
                (one.file.scan.path, _OF_OTHER_IMAGES) for one in others
            )
            lost = {label.name for label in others} - {label.name for label in own}
            if lost and (labels.are_masks or not own):
                self.corrected("A label is no longer given to an image of another run, acquisition or space.")
            if any(file.is_ome for file in (*self._chosen(case_id), *(label.file for label in own))):
                self.corrected("The .ome of .ome.tif is no longer part of a name.")
            roles = list(self._label_roles(own, case_id, renamed))
            yield CaseFiles(
                case_id,
                [_image(name, found, files) for name, found in zip(self.channels, candidates, strict=True)],
                roles or _no_label(files, others),
                subject=case_id.partition("_")[0],
                spare=[file.scan for file in files],
            )

    def _label_roles(self, own: Sequence[Label], case_id: str, renamed: dict[str, str]) -> Iterator[Role]:
        labels, groups = self._labels, defaultdict(list)
        for label in own:
            groups[renamed.get(label.name, label.name) if labels.are_masks else ""].append(label)
        chosen, siblings = self._chosen(case_id), self._images[case_id]
        for structure, alike in groups.items():
            nearest = labels.nearest(alike, chosen, siblings)
            if labels.is_in_doubt(nearest[0], chosen, siblings) and case_id not in self._in_doubt[-1:]:
                self._in_doubt.append(case_id)
            scans = [label.file.scan for label in nearest]
            self.class_values += [] if structure else [nearest[0].file]
            yield Role("the label", [scan.as_mask(structure) for scan in scans] if structure else scans)

    def notices(self) -> Iterator[Notice]:
        """Once the cases have been made."""
        if self._in_doubt:
            message = (
                "Some labels' names lack the run, acquisition or space of the image that they are given to. Check "
                "that they were drawn on it, and add that entity to their names."
            )
            yield notice("label_in_doubt", message, self._in_doubt)
        for place, channel in enumerate(self.channels):
            cases = defaultdict(list)
            for case_id, candidates in self._candidates.items():
                if len(contrasts := set(map(_contrast, candidates[place]))) == 1:
                    cases[contrasts.pop()].append(case_id)
            if len(cases) > 1:
                common_first = sorted(cases, key=lambda contrast: (-len(cases[contrast]), contrast))
                counts = some(f"{name or 'none'} ({len(cases[name]):,})" for name in common_first)
                message = (
                    f"The channel {channel} has images whose ce- or part- differ: {counts}. To take only those that "
                    f"have one, name it, as in --modalities {next(filter(None, common_first))}_{channel}."
                )
                yield notice("mixed_channel", message, [c for name in common_first[1:] for c in cases[name]])


def _by_role(tree: Tree, recipe: Recipe) -> tuple[list[File], list[File], list[File]]:
    """The images, the other derived files, and the labels that lie beside images."""
    asked, named = recipe.modalities or (), () if tree.derived else truth_patterns(recipe)
    images: list[File] = []
    derived: list[File] = []
    beside: list[File] = []
    for file in tree.raw:
        suffix = file.suffix.lower()
        is_label = (LABEL_NAME.search(suffix) and suffix != "defacemask") or suffix in ("probseg", *named)
        (beside if is_label and not any(map(file.has, asked)) else images).append(file)
    if not images:
        raise UsageError(
            f"There are only labels here, such as {tree.raw[0].scan.path}. Give the dataset of their images too."
        )
    lacking = [name for name in asked if not any(file.has(name) for file in images)]
    for file in tree.derived:
        (images if any(map(file.has, lacking)) else derived).append(file)
    if unknown := [name for name in lacking if not any(file.has(name) for file in images)]:
        suffixes = sorted({file.suffix for file in images})
        raise UsageError(
            f"--modalities names {some(unknown)}, but the suffixes here are {some(suffixes, 20)}."
        )
    return images, derived, beside


def _words(words: Sequence[str]) -> set[str]:
    return {word.lower() for word in words}


def _contrast(file: File) -> str:
    entities = file.entities
    return "_".join(
        f"{key}-{entities[key]}" for key, usual in _OF_CONTRAST.items() if entities.get(key, usual) != usual
    )


def _is_channel(file: File) -> bool:
    datatype = posixpath.basename(file.scan.folder)
    return datatype not in _NO_CHANNELS and file.suffix not in _NO_CHANNEL_SUFFIXES


def _usual_channels(images: Sequence[File]) -> tuple[str, ...]:
    """The suffixes, if every case has the same ones."""
    suffixes = defaultdict(set)
    for file in filter(_is_channel, images):
        suffixes[file.case_id].add(file.suffix)
    if len({frozenset(own) for own in suffixes.values()}) == 1:
        return tuple(sorted(next(iter(suffixes.values()))))
    found = sorted({file.suffix for file in images})
    counts = (f"{name} ({len({file.case_id for file in images if file.suffix == name}):,})" for name in found)
    raise UsageError(
        f"Choose the channels with --modalities. The suffixes, and their cases: {some(counts, 20)}."
    )


def _image(channel: str, candidates: Sequence[File], files: Sequence[File]) -> Role | Missing:
    words = {file.scan: "_".join(file.words) for file in candidates}
    if not words:
        cause = f"It has no {channel} file. It has {some((file.scan.name for file in files), 8)}."
        return Missing(files[0].scan.folder, cause, "Add it. To do without it, use --modalities.")
    example = words[best_format(list(words), {})[0]]
    return Role(channel, list(words), f"Name one by its entities, as in --modalities {example}.")


def _no_label(files: Sequence[File], others: Sequence[Label]) -> Missing:
    if not others:
        return Missing(files[0].scan.folder, "There is no label for it, under derivatives/ or beside it.")
    return Missing(
        files[0].scan.folder,
        f"By its entities, {others[0].file.scan.name} is the label of another image than the channels.",
        "Name that image with --modalities, or give the label the entities of the image that it was drawn on.",
        is_in_doubt=True,
    )


def _b_value_notices(collection: Collection, listing: Listing, recipe: Recipe) -> Iterator[Notice]:
    """A warning where frames become channels by their order, and the `.bval` beside each shows another order."""
    sidecars = {entry.path: entry for entry in listing.ending(".bval")} if recipe.frames == "channels" else {}
    for place, channel in enumerate(collection.channels):
        images = (
            (case.case_id, case.placed_images.get(place)) for case in collection.cases if not case.faults
        )
        paths = {name: image.file.path.rpartition(".nii")[0] + ".bval" for name, image in images if image}
        files = {case_id: sidecars[path] for case_id, path in paths.items() if path in sidecars}
        shells = dict(zip(files, storage.read_each(_shells, list(files.values())), strict=True))
        if len(counts := Counter(filter(None, shells.values()))) > 1:
            usual = max(counts, key=counts.__getitem__)
            message = (
                f"The frames of {channel} have the b-values {some(usual, 8)} in most cases, and others in some. Each "
                "channel takes them by their order. Sort them alike, or use --frames cases."
            )
            yield notice(
                "other_frames", message, [name for name, own in shells.items() if own and own != usual]
            )


def _shells(file: storage.Entry) -> tuple[int, ...]:
    """Its b-values, without the few s/mm² by which scanners vary them. Nothing, if it holds no such list."""
    with suppress(BadFile, ValueError, OverflowError):
        return tuple(
            round(float(word) / _SHELL) * _SHELL for word in read_text(file.path).replace(",", " ").split()
        )
    return ()


def _tables(listing: Listing, tree: Tree) -> Iterator[Table]:
    paths = {f"{root}/participants.tsv" for root in tree.roots}
    for entry in listing.ending("/participants.tsv"):
        if entry.path in paths and (table := read_table(entry.path, by_subject=True)):
            yield table
