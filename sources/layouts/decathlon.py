"""`dataset.json` with the files that it lists, or with `imagesTr/`, `labelsTr/` and `imagesTs/`."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from voxelbeam import storage
from voxelbeam.errors import Fault, UsageError, some
from voxelbeam.manifest import Method, Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import CaseFiles, Missing, Role, as_label, make_cases, reasons_for
from voxelbeam.sources.collection import Collection, LayoutFit, Sign
from voxelbeam.sources.labels import idle_truth, named_truth, needs_label, wants_labels
from voxelbeam.sources.layouts.dataset_json import DatasetJson, ListedCase, lists_cases, read_task
from voxelbeam.sources.listing import Listing, ScanFile
from voxelbeam.sources.names import CHANNEL_FILE, distinct_names
from voxelbeam.sources.written_paths import look_up, look_up_scans
from voxelbeam.transforms.case import Correction
from voxelbeam.transforms.formats import split_suffix
from voxelbeam.transforms.scan.settings import Classes

LOOKS_FOR = "dataset.json beside imagesTr/ and labelsTr/, or one that lists the files"
_METHODS: dict[str, Method] = {"nonorm": "none", "rescale_to_0_1": "range", "rgb_to_0_1": "rgb"}
"""The channel names by which nnU-Net chooses a normalisation, but for CT and the default."""
_PARTS = {"": "Tr", "test": "Ts"}
_WHOLE = -1
"""The channel number of a file that holds all channels."""


@dataclass
class _TaskCase:
    name: str
    split: str
    place: str
    """Where its images are looked for."""
    label_place: str
    is_numbered: bool
    """Whether each channel is a file."""
    images: dict[int, list[ScanFile]]
    labels: list[ScanFile]
    faults: list[Fault] = field(default_factory=list)
    listed_label: str | None = None


def recognise(listing: Listing, recipe: Recipe) -> Sign | None:
    return next(iter(_descriptions(listing)), None)


def collect(listing: Listing, recipe: Recipe) -> Collection:
    first, *others = tasks = [read_task(sign.path) for sign in _descriptions(listing)]
    for other in others:
        if (other.channels, other.labels) != (first.channels, first.labels):
            raise UsageError(f"{first.root} and {other.root} are different tasks. Build each on its own.")
    take = _channel_numbers(first, recipe)
    channels = tuple(first.channels[number] for number in take)
    ignore_label = None if first.ignore_label in (recipe.label_map or {}) else first.ignore_label
    names = {v: name for v, name in first.labels.items() if v not in (ignore_label, recipe.ignore_label)}
    found_by_task = [
        (task, by_list, list(_listed(task, recipe) if by_list else _in_folders(task, listing, recipe)))
        for task, by_list in zip(tasks, map(_is_by_list, tasks), strict=True)
    ]
    collection = make_cases(
        (_case_files(files, task, take) for task, _, found in found_by_task for files in found),
        channels,
        recipe,
    )
    methods = tuple(_METHODS.get(name.lower()) for name in channels)
    notices: list[Notice] = []
    corrections = []
    for task, by_list, found in found_by_task:
        notices += _notices(task, found, by_list, recipe)
        if by_list:
            corrections.append(
                Correction(1, "The files that dataset.json lists are now the cases, with their splits.")
            )
            collection.left_out.update(_unlisted(task, found, listing))
    if ignore_label is not None:
        corrections.append(Correction(1, 'The label "ignore" of dataset.json is now no class.'))
    if any(methods):
        corrections.append(
            Correction(1, "nnU-Net's channel names, such as noNorm, now choose the normalisation.")
        )
    if any(source.format not in ("nifti", "hdf5") for case in collection.cases for source in case.sources):
        corrections.append(Correction(1, "A task's cases are now read in every format."))
    return replace(
        collection,
        classes=Classes(names, at_least=max(names, default=-1) + 1),
        normalize="case",
        methods=methods,
        ignore_label=ignore_label,
        notices=tuple(notices),
        read=tuple(task.path for task in tasks),
        corrections=tuple(dict.fromkeys(corrections)),
    )


def _descriptions(listing: Listing) -> list[Sign]:
    def search() -> list[Sign]:
        paths = [entry.path for entry in listing.ending("/dataset.json")]
        clear = [
            Sign(path)
            for path in paths
            if any(f"{posixpath.dirname(path)}/images{part}" in listing.by_folder for part in _PARTS.values())
        ]
        return clear or [Sign(path, LayoutFit.LISTED) for path in paths if lists_cases(path)]

    return listing.once("dataset.json", search)


def _channel_numbers(task: DatasetJson, recipe: Recipe) -> tuple[int, ...]:
    theirs, asked = ([name.lower() for name in names] for names in (task.channels, recipe.modalities or ()))
    if not asked or asked == theirs:
        return tuple(range(len(theirs)))
    if unknown := [name for name in recipe.modalities or () if name.lower() not in theirs]:
        raise UsageError(
            f"--modalities names {some(unknown)}, but {task.root} has {some(task.channels, 20)}."
        )
    if shared := [name for name in asked if theirs.count(name) > 1]:
        raise UsageError(f"{task.path} has several channels called {shared[0]}. Leave out --modalities.")
    return tuple(map(theirs.index, asked))


def _stem(path: str) -> str:
    name = posixpath.basename(path)
    split = split_suffix(name, pictures=True)
    return split[0] if split else name


def _is_by_list(task: DatasetJson) -> bool:
    """Whether its lists say more than the usual folders do. Lists that merely repeat them are often stale."""
    foreign = []
    for case in task.listed:
        if case.name or case.split not in _PARTS:
            return True
        names = {_stem(case.images[0]), _stem(case.images[0]).removesuffix("_0000")}
        if case.label and _stem(case.label) not in names:
            return True
        for kind, path in [*(("images", image) for image in case.images), ("labels", case.label)]:
            usual, folder = kind + _PARTS[case.split], posixpath.dirname(path or "")
            if path and folder != storage.join(task.root, usual):
                if posixpath.basename(folder) != usual and folder != task.root:
                    return True
                foreign.append(path)  # A bare name or a path of the author's machine, unless it exists.
    return bool(look_up(path for path in foreign if not storage.is_remote(path)))


def _listed(task: DatasetJson, recipe: Recipe) -> Iterator[_TaskCase]:
    def spellings(path: str) -> list[str]:
        """nnU-Net's first version lists x.nii.gz for x_0000.nii.gz, x_0001.nii.gz, …"""
        start = posixpath.join(posixpath.dirname(path), _stem(path))
        return [f"{start}_{number:04}{path[len(start) :]}" for number in range(len(task.channels))]

    paths = [path for case in task.listed for path in (*case.images, case.label) if path]
    scans = look_up_scans(paths, task.path)
    scans |= look_up_scans((one for path in paths if path not in scans for one in spellings(path)), task.path)
    names = distinct_names([(posixpath.dirname(case.images[0]), _listed_name(case)) for case in task.listed])
    tests = (case.images[0] for case in task.listed if case.split == "test")
    has_test = any(path in scans or spellings(path)[0] in scans for path in tests)
    for name, case in zip(names, task.listed, strict=True):
        images = list(case.images)
        if images[0] not in scans and spellings(images[0])[0] in scans:
            images = spellings(images[0])
        elif case.split == "test" and not has_test:
            continue  # The test set is often left out of a download.
        is_numbered = len(images) > 1
        numbered = zip(range(len(images)) if is_numbered else [_WHOLE], images, strict=True)
        cause = f"This file does not exist, or is in no format that is read. {task.path} lists it."
        faults = [
            Fault(path, cause, "Mend the path, which is relative to dataset.json.")
            for path in (*images, case.label if needs_label(recipe, case.split) else None)
            if path and path not in scans
        ]
        if is_numbered and len(images) != len(task.channels):
            cause = f"It lists {len(images)} images for {name}, and names {len(task.channels)} channels."
            faults.append(Fault(task.path, cause, "List one image for each channel."))
        yield _TaskCase(
            name,
            case.split,
            posixpath.dirname(images[0]),
            task.path,
            is_numbered,
            {number: [scans[path]] for number, path in numbered if path in scans},
            [scans[case.label]] if case.label in scans else [],
            faults,
            case.label,
        )


def _unlisted(task: DatasetJson, found: Sequence[_TaskCase], listing: Listing) -> dict[str, str]:
    used = {scan.path for files in found for own in (*files.images.values(), files.labels) for scan in own}
    paths = (scan.path for scan in listing.volumes if scan.path.startswith(task.root + "/"))
    unlisted = (path for path in paths if path not in used and not path.startswith(listing.datasets))
    return dict.fromkeys(unlisted, "scans that dataset.json does not list")


def _listed_name(case: ListedCase) -> str:
    stem = _stem(case.images[0])
    is_channel = len(case.images) > 1 or (case.label and _stem(case.label) + "_0000" == stem)
    return case.name or (stem.removesuffix("_0000") if is_channel else stem)


def _label_folder(task: DatasetJson, listing: Listing, recipe: Recipe) -> str | None:
    """The folder that `--truth` names in place of labelsTr/."""
    folder = storage.join(task.root, (recipe.truth or "").strip(" /"))
    return folder if named_truth(recipe) and folder in listing.by_folder else None


def _in_folders(task: DatasetJson, listing: Listing, recipe: Recipe) -> Iterator[_TaskCase]:
    for split, part in _PARTS.items():
        image_folder, label_folder = (storage.join(task.root, kind + part) for kind in ("images", "labels"))
        label_folder = (None if split else _label_folder(task, listing, recipe)) or label_folder
        files, label_files = (listing.by_folder.get(folder, []) for folder in (image_folder, label_folder))
        files, label_files = _without_previews(files, label_files, task, listing)
        labels = defaultdict(list)
        for scan in label_files:
            labels[scan.stem].append(scan)
        announced = [_stem(case.images[0]) for case in task.listed if case.split == split]
        stems = {scan.stem for scan in files}
        is_numbered = task.is_nnunet or _are_numbered(stems, [*labels, *announced], set(labels))
        images: dict[str, dict[int, list[ScanFile]]] = defaultdict(lambda: defaultdict(list))
        for scan in files:
            match = CHANNEL_FILE.fullmatch(scan.stem) if is_numbered else None
            images[match[1] if match else scan.stem][int(match[2]) if match else _WHOLE].append(scan)
        if is_numbered:
            announced = [name if name in images else name.removesuffix("_0000") for name in announced]
        if split and not stems:
            announced = []  # The test set is often left out of a download.
        listed = {
            _stem(case.label): case.label for case in task.listed if case.label and not named_truth(recipe)
        }
        for name in dict.fromkeys([*images, *(labels if wants_labels(recipe) else ()), *announced]):
            own = dict(images.get(name, {}))
            found = _TaskCase(name, split, image_folder, label_folder, is_numbered, own, labels.get(name, []))
            yield replace(found, listed_label=listed.get(name))


def _are_numbered(stems: set[str], names: list[str], labels: set[str]) -> bool:
    """nnU-Net's first version kept the Decathlon's dataset.json, so there only the files' names tell."""
    if any(f"{name}_0000" in stems for name in names):
        return True
    return bool(stems) and all(f"{stem[:-5]}_0000" in stems for stem in stems) and not stems & labels


def _without_previews(
    images: list[ScanFile], labels: list[ScanFile], task: DatasetJson, listing: Listing
) -> tuple[list[ScanFile], list[ScanFile]]:
    """In a task of volumes, a picture is an image only if it has a label and no volume has its case's name."""
    training = listing.by_folder.get(storage.join(task.root, "imagesTr"), images)
    ending = split_suffix("x" + task.file_ending, pictures=True)
    if (ending and ending[2].is_picture) or all(scan.is_picture for scan in training):
        return images, labels

    def names(scan: ScanFile) -> set[str]:
        return {scan.stem, match[1]} if (match := CHANNEL_FILE.fullmatch(scan.stem)) else {scan.stem}

    of_volumes = {name for scan in images if not scan.is_picture for name in names(scan)}
    wanting = {scan.stem for scan in labels} - of_volumes
    images = [scan for scan in images if not scan.is_picture or names(scan) & wanting]
    named = {name for scan in images for name in names(scan)}
    return images, [scan for scan in labels if not scan.is_picture or scan.stem in named]


def _case_files(files: _TaskCase, task: DatasetJson, take: tuple[int, ...]) -> CaseFiles:
    no_label = Missing("", f"There is no label for it in {files.label_place}.")
    if files.listed_label:
        cause = f"{no_label.cause} {task.path} lists {files.listed_label}."
        no_label = Missing("", cause, "Add it, or take it out of that list.", is_in_doubt=True)
    labels = as_label(files.labels) or no_label
    found = CaseFiles(files.name, (), labels, split=files.split, faults=files.faults, suffix=task.file_ending)
    if files.faults:
        return found
    count = len(task.channels)
    # In nnU-Net, one RGB picture may hold the channels 0, 1 and 2.
    is_rgb = count > 1 and list(files.images) == [0] and files.images[0][0].is_picture
    is_one_file = is_rgb or not files.is_numbered
    wanted = (0,) if is_rgb else take if files.is_numbered else (_WHOLE,)

    def image(number: int) -> Role | Missing:
        if scans := files.images.get(number):
            return Role(
                "an image", [s.read_as(channels=count, take=take) for s in scans] if is_one_file else scans
            )
        name = files.name if number == _WHOLE else f"{files.name}_{number:04} ({task.channels[number]})"
        there = some(scan.name for scans in files.images.values() for scan in scans) or "no file"
        return Missing(files.place, f"The image {name} is missing. The case has {there} there.")

    others = [(number, scan) for number, own in files.images.items() if number not in wanted for scan in own]
    unnamed = (scan for number, scan in others if not 0 <= number < count)
    return replace(
        found,
        images=list(map(image, wanted)),
        spare=[scan for number, scan in others if 0 <= number < count],
        left_out=reasons_for(unnamed, "channels that dataset.json does not name"),
    )


def _notices(
    task: DatasetJson, found: Sequence[_TaskCase], by_list: bool, recipe: Recipe
) -> Iterator[Notice]:
    counts = Counter(files.split for files in found)
    sentences = list(task.unread)
    for split, stated in task.counts.items():
        if counts[split] != stated and (counts[split] or split != "test"):
            sentences.append(
                f"It counts {stated:,} {split or 'training'} cases, and there are {counts[split]:,}."
            )
    listed = {name for case in task.listed for name in (_stem(case.images[0]), _listed_name(case))}
    splits = {case.split for case in task.listed}
    unlisted = [f.name for f in found if f.split in splits and not listed & {f.name, f"{f.name}_0000"}]
    if unlisted and not by_list:
        sentences.append(f"Its lists lack some cases in its folders, which are built too: {some(unlisted)}.")
    if sentences:
        yield notice("dataset_json", " ".join([f"Check {task.path}.", *sentences]))
    folders = {posixpath.basename(files.label_place).lower() for files in found}
    if (recipe.truth or "").strip(" /").lower() not in {*folders, "label", "labels"}:
        yield from idle_truth(recipe, "those that dataset.json lists" if by_list else "in labelsTr")
