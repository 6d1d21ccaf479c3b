"""What the names of files and folders suggest of cases, splits, patients and labels."""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from voxelbeam.errors import some
from voxelbeam.manifest import Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.listing import Listing
from voxelbeam.storage import common_folder
from voxelbeam.transforms.case import Case

LABEL_WORD = r"(?:gt|seg|segmentation|mask|label|annotation|ground[-_ ]?truth)s?"
CHANNEL_FILE = re.compile(r"(.+)_(\d{4})", re.DOTALL)
"""nnU-Net's name for one channel of a case."""
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "tr"], "train"),
    **dict.fromkeys(["validation", "valid", "val"], "validation"),
    **dict.fromkeys(["test", "testing", "ts"], "test"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DATA = re.compile(r"[-_ ]?(data|(data[-_ ]?)?sets?)$", re.IGNORECASE)
_OF_LABELS = re.compile(rf"\b{LABEL_WORD}\b", re.IGNORECASE)


def composed(name: str) -> str:
    """macOS spells accents in two code points, and other systems in one."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """`name` as it compares: without letter case, and with its accents composed."""
    return composed(name).lower()


def words_of(stem: str) -> list[str]:
    return re.split(r"[-_. ]", stem)


def is_label_word(word: str) -> bool:
    return bool(re.fullmatch(LABEL_WORD, word, re.IGNORECASE))


def unnamed_channels(count: int) -> tuple[str, ...]:
    return ("image",) if count == 1 else tuple(f"channel{number}" for number in range(count))


def without_seq(stem: str) -> str:
    """Slicer saves the frames of x as x.seq.nrrd."""
    return stem.removesuffix(".seq")


def distinct_names(places: Sequence[tuple[str, str]]) -> list[str]:
    """A case name for each folder and name. If a name occurs in two folders, all get what tells those apart."""
    first_folders: dict[str, str] = {}
    if all(first_folders.setdefault(name, folder) == folder for folder, name in places):
        return [name for _, name in places]
    above = common_folder(folder + "/" for folder, _ in places)
    parts = {folder: folder.removeprefix(above).split("/") for folder, _ in places}
    shared = {""} | set.intersection(*map(set, parts.values()))
    return ["/".join([*(p for p in parts[folder] if p not in shared), name]) for folder, name in places]


def folders_to(listing: Listing, folder: str) -> list[str]:
    """The names on the way down to `folder`. A lone source's own name is not one, as it parts no cases."""
    return folder.split("/")[listing.root_of(folder).count("/") + (len(listing.roots) == 1) :]


def fold_names(folds: int | None) -> list[str]:
    return [f"fold{fold}" for fold in range(folds or 0)]


def split_named(word: str) -> str | None:
    return SPLIT_WORDS.get(word.strip().lower())


def split_of(name: str) -> str | None:
    """The split that a folder's whole name gives, as train and "Training Set" do."""
    return split_named(_DATA.sub("", name))


def suggested_split(names: Sequence[str]) -> tuple[str, str]:
    """The split that a word in the last telling one of `names` suggests, as in ct_test, and that name."""
    for name in reversed(names):
        splits = {split_named(_DATA.sub("", word)) for word in _WORD.findall(name) if len(word) > 2}
        if len(found := [split for split in splits if split]) == 1:
            return found[0], name
    return "", ""


def suggests_labels(name: str) -> bool:
    """Whether a word of a folder's name is one for labels, as in Task1_GroundTruth."""
    return bool(_OF_LABELS.search(" ".join(_WORD.findall(name))))


def split_notices(listing: Listing, recipe: Recipe, cases: Sequence[Case]) -> Iterator[Notice]:
    """A warning where cases from the folders of several splits are about to be mixed."""
    if recipe.splits or recipe.fit_from:
        return
    places = {(posixpath.dirname(case.place), bool(case.split or case.no_label)) for case in cases}
    suggested = {folder: suggested_split(folders_to(listing, folder)) for folder, _ in places}
    splits = {split for split, _ in suggested.values() if split}
    unsettled = {suggested[folder][0] for folder, is_settled in places if not is_settled}
    if len(splits) > 1 and unsettled - {"", "train"}:
        names = sorted({name for _, name in suggested.values() if name})
        message = f"The cases lie in the folders {some(names)}, which do not give all of their splits here."
        yield notice("split_folders", f"{message} To keep them apart, list them in a file for --splits.")


def patient_notices(listing: Listing, recipe: Recipe, case_folders: Sequence[str]) -> Iterator[Notice]:
    """A warning where cases' folders lie a few each in numbered ones, as a patient's studies do."""
    counts = Counter(map(posixpath.dirname, case_folders))
    numbered = {
        name: count
        for folder, count in counts.items()
        if re.search(r"\d", name := "".join(folders_to(listing, folder)[-1:]))
    }
    shared = sorted(name for name, count in numbered.items() if count > 1)
    # Batches and sites are fewer than the cases in each.
    if shared and len(numbered) ** 2 >= sum(numbered.values()):
        yield from shared_folders(shared, recipe)


def may_part_patients(recipe: Recipe) -> bool:
    """Whether the splits are drawn from subjects that the layout has had to guess."""
    return not (recipe.subject or recipe.splits or recipe.fit_from)


def shared_folders(names: Sequence[str], recipe: Recipe) -> Iterator[Notice]:
    if names and may_part_patients(recipe):
        message = f"The folders {some(names, 3)} hold several cases each, which may go to different splits."
        yield notice("shared_folders", f"{message} If a folder is a patient's, give --subject '(.*)/'.")
