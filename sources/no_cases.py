"""What to say of a source in which no layout finds a case."""

import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping

from voxelbeam.errors import plural, some
from voxelbeam.manifest import MANIFEST
from voxelbeam.sources.accounting import is_archive, is_litter
from voxelbeam.sources.listing import Listing, is_picture, is_scan
from voxelbeam.sources.names import folders_to, is_label_word, suggests_labels, words_of
from voxelbeam.storage import Entry


def explain(listing: Listing, looked_for: Mapping[str, str]) -> str:
    """The message for `listing`: what each layout has `looked_for`, what is there, and what to do with it."""
    kinds = Counter(map(_ending, listing.entries))
    counts = some(f"{count:,} .{kind}" if kind else f"{count:,} other" for kind, count in kinds.most_common())
    examples = [volume.path for volume in listing.volumes] or [entry.path for entry in listing.entries]
    return "\n".join(
        [
            f"No cases in {some(listing.roots)}. Looked for:",
            *(f"    {name}: {what}" for name, what in looked_for.items()),
            f"Found {plural(len(listing.entries), 'file')} ({counts}), such as {some(examples, 3)}.",
            *_remedies(listing),
        ]
    )


def _remedies(listing: Listing) -> Iterator[str]:
    paths = [entry.path for entry in listing.entries]
    if archives := [posixpath.basename(path) for path in paths if is_archive(path)]:
        yield f"Archives are not read. Unpack {some(archives, 3)}, and give the folder."
    if workbooks := [posixpath.basename(entry.path) for entry in listing.ending(".xls", ".ods", ".numbers")]:
        yield f"If {workbooks[0]} lists the cases, save it as .xlsx or CSV."
    if listing.ending("/" + MANIFEST) and not listing.volumes:
        yield "If this is a built dataset, give the scans that it was built from."
    if listing.volumes:
        yield from _likely_flags(listing)
        yield "If each file is a scan without a label, give --truth none. Otherwise list them in a table."
        if any(map(is_picture, paths)):
            yield "To build the pictures and not the scans, give --layout images."
    elif unknown := [
        path for path in paths if not (is_litter(path) or is_archive(path) or is_scan(path, pictures=True))
    ]:
        yield f"No format reads files such as {posixpath.basename(unknown[0])}. Convert scans to NIfTI."


def _ending(entry: Entry) -> str:
    """Without the dotted numbers that a name may hold, such as a UID."""
    match = re.search(r"\.((?:[a-z]\w*\.)?\w+)$", posixpath.basename(entry.path).lower())
    return match[1] if match else ""


def _likely_flags(listing: Listing) -> Iterator[str]:
    """From the words that the most files' names end in, and from any folder of labels."""
    of_labels = {f for f in listing.by_folder if suggests_labels("".join(folders_to(listing, f)[-1:]))}
    scans = [volume for volume in listing.volumes if volume.folder not in of_labels]
    ends = Counter(words_of(volume.stem)[-1].lower() for volume in scans)
    labels = [word for word, _ in ends.most_common() if is_label_word(word)]
    least = max(ends.values(), default=0) // 2
    channels = sorted(w for w, count in ends.items() if count > least and w[:1].isalpha() and w not in labels)
    folders = sorted({posixpath.basename(v.folder) for v in listing.volumes if v.folder in of_labels})
    truth = shlex.quote(next(iter(labels + folders), "none"))
    if 0 < len(channels) <= 8:
        flags = f"--modalities {','.join(channels)} --truth {truth}"
        yield f"Name each case's files by the ends of their names, as in {flags}."
        if truth == "none" and len(channels) > 1:
            yield "If one of these is the label, give it to --truth and not to --modalities."
    elif scans and folders:
        yield f"If {folders[0]}/ holds labels that are named after their scans, give --truth {shlex.quote(folders[0])}."
