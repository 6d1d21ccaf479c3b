"""The TFRecords of older scripts: knees, brains or pictures."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from voxelbeam import storage
from voxelbeam.errors import BadFile, Fault, UsageError, plural, some
from voxelbeam.recipe import Recipe
from voxelbeam.records import locate_example, locate_features
from voxelbeam.sources.cases import CaseFiles, Role, as_label, make_cases
from voxelbeam.sources.collection import Collection, LayoutFit, Sign
from voxelbeam.sources.file_map import CachePaths, FileReader
from voxelbeam.sources.layouts import images, oai
from voxelbeam.sources.listing import Listing, ScanFile
from voxelbeam.sources.names import split_named, unnamed_channels
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Case, Source
from voxelbeam.transforms.formats.legacy.examples import ONE_KIND, Example, read_examples
from voxelbeam.transforms.formats.legacy.prepro import PREPRO, Prepro
from voxelbeam.transforms.scan.settings import Classes

LOOKS_FOR = f".tfrecord or .tfrecords files of knees, of brains with their {PREPRO}, or of pictures"
_ENDINGS = (".tfrecord", ".tfrecords")
_FILES_TRIED = 16

_Collector = Callable[[Listing, Recipe], Collection]


def recognise(listing: Listing, recipe: Recipe) -> Sign | None:
    """Records of an unknown kind count only where nothing else can be meant: they then get a proper fault."""
    files = listing.ending(*_ENDINGS)
    meant = recipe.layout == "tfrecord" or len(listing.ending(*_ENDINGS, PREPRO)) == len(listing.entries)
    if not files or not (meant or _collector(listing)):
        return None
    is_export = all(file.path.startswith(listing.datasets) for file in files)  # As `preprocess` writes them.
    return Sign(files[0].path, LayoutFit.LOOSE_SCANS if is_export else LayoutFit.CLEAR)


def collect(listing: Listing, recipe: Recipe) -> Collection:
    if collector := _collector(listing):
        return collector(listing, recipe)
    first = listing.ending(*_ENDINGS)[0]
    features = next(read_examples(first)).features
    cause = f"It holds no older knee, brain or picture record: its features are {some(sorted(features), 8)}."
    raise BadFile(first.path, cause, ONE_KIND)


def _collector(listing: Listing) -> _Collector | None:
    return listing.once("tfrecord", lambda: _by_features(listing.ending(*_ENDINGS)))


def _by_features(files: list[Entry]) -> _Collector | None:
    """By the names of a first record's features. Their values, which may take 400 MB, are not read."""
    for file in islice((file for file in files if file.size), _FILES_TRIED):
        names = _feature_names(file)
        if names & {"image_raw", "label_raw"}:
            return _knees
        if "bytes" in names:
            return _pictures
        if names & {"x", "y"}:
            return _brains
    return None


def _feature_names(file: Entry) -> set[str]:
    with storage.open(file) as stream:

        def read(offset: int, size: int) -> bytes:
            stream.seek(offset)
            return stream.read(size)

        try:
            return set(locate_features(read, locate_example(read, 0)))
        except (ValueError, IndexError):
            return set()


def _knees(listing: Listing, recipe: Recipe) -> Collection:
    sources = (Source(file, "knee_record") for file in listing.ending(*_ENDINGS))
    return replace(_volumes(sources, 1, recipe), classes=Classes(mask_names=oai.MASKS))


def _brains(listing: Listing, recipe: Recipe) -> Collection:
    files = listing.ending(*_ENDINGS)
    nearest = {folder: _prepro_near(folder) for folder in sorted({posixpath.dirname(f.path) for f in files})}
    prepros = {Prepro.read(file): file.path for file in dict.fromkeys(nearest.values()) if file}
    if not prepros:
        cause = f"There is no {PREPRO}, which holds the records' shape, in this folder or the one above."
        raise BadFile(next(iter(nearest)), cause, "Put the one that was written with them there.")
    prepro, *others = prepros
    if others:
        cause = f"Its size or statistics differ from those of {prepros[prepro]}."
        raise BadFile(prepros[others[0]], cause, "Convert each folder to a dataset of its own.")
    count = len(prepro.mean)
    beside = {folder: (file,) if file else () for folder, file in nearest.items()}
    sources = (
        Source(file, "brain_record", count, tuple(range(count)), beside[posixpath.dirname(file.path)])
        for file in files
    )
    fill = tuple(-mean / std for mean, std in zip(prepro.mean, prepro.std, strict=True))
    return replace(_volumes(sources, count, recipe), fill=fill)


def _prepro_near(folder: str) -> Entry | None:
    """Not from the listing, since the source may be `train/` itself."""
    above = posixpath.dirname(folder)
    folders = [folder] if above == "gs:" else [folder, above]
    return next(filter(None, (storage.stat(storage.join(near, PREPRO)) for near in folders)), None)


def _volumes(sources: Iterable[Source], channels: int, recipe: Recipe) -> Collection:
    """Each file holds one case's image and label."""

    def case_files(source: Source) -> CaseFiles:
        folder, name = posixpath.split(source.file.path)
        stem, suffix = posixpath.splitext(name)
        (case_id, split), scans = _placed(source.file, stem), [ScanFile(folder, suffix, source)]
        return CaseFiles(case_id, [Role("the image", scans)], as_label(scans), split=split)

    collection = make_cases(map(case_files, sources), _channel_names(recipe, channels), recipe)
    return replace(collection, normalize="none", crop="none")


def _channel_names(recipe: Recipe, count: int) -> tuple[str, ...]:
    if recipe.modalities and len(recipe.modalities) != count:
        raise UsageError(
            f"These records have {plural(count, 'channel')}. --modalities only names them, so give as many names."
        )
    return recipe.modalities or unnamed_channels(count)


@dataclass(frozen=True)
class _PictureRecords:
    """The pictures in one file."""

    files: tuple[Entry]
    cases: list[Case]


def _pictures(listing: Listing, recipe: Recipe) -> Collection:
    cache = CachePaths(".records", "v1/files", "v1/cases.gz")
    reader = FileReader("Listing", _read_pictures, _PictureRecords, _PictureRecords, cache=cache)
    found = sorted(listing.map_files(reader, listing.ending(*_ENDINGS)), key=lambda one: one.files[0].path)
    return Collection([case for one in found for case in one.cases], kind="images", crop="none")


def _read_pictures(file: Entry) -> _PictureRecords:
    return _PictureRecords((file,), list(_pictures_in(file)))


def _pictures_in(file: Entry) -> Iterator[Case]:
    """This reads the whole file, since only a record tells its picture's name."""
    count = 0
    try:
        for example in read_examples(file):
            yield _picture(file, example)
            count += 1
    except BadFile as error:
        rest = f" Only its first {plural(count, 'picture')} can be read." * bool(count)
        case_id, split = _placed(file, posixpath.basename(file.path))
        yield Case(
            case_id, split=split, faults=(Fault(file.path, error.fault.cause + rest, error.fault.remedy),)
        )


def _picture(file: Entry, example: Example) -> Case:
    """y and x are not read: the picture itself tells."""
    source = Source(file, "picture_record", offset=example.offset, length=example.length)
    name = bytes(example.data("filename")).decode(errors="backslashreplace")
    case_id, split = _placed(file, name or f"{posixpath.basename(file.path)} at {example.offset}")
    try:
        duplicates = example.number("duplicates") if "duplicates" in example.features else None
        if duplicates and duplicates > images.MOST_DUPLICATES:
            cause = f"It gives {name} {duplicates:,} duplicates, and the limit is {images.MOST_DUPLICATES:,}."
            raise BadFile(file.path, cause, "Write the record again, or build from the pictures.")
    except BadFile as error:
        return Case(case_id, split=split, faults=(error.fault,))
    return Case(case_id, (source,), split=split, duplicates=duplicates)


def _placed(file: Entry, name: str) -> tuple[str, str]:
    """A case's id and split. Numbers start again in each split's folder, so that is part of the id."""
    folder = posixpath.basename(posixpath.dirname(file.path))
    split = split_named(re.sub(r"[-_][23]d$", "", folder, flags=re.IGNORECASE))
    return (f"{folder}/{name}", split) if split else (name, "")
