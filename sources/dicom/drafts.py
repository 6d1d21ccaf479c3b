"""Which volumes make each case, and which of them is which channel."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from voxelbeam.errors import Fault, UsageError, plural, some
from voxelbeam.manifest import Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import Missing
from voxelbeam.sources.dicom.channels import Channel, parse_channels, with_sequences
from voxelbeam.sources.dicom.selection import ChosenSeries
from voxelbeam.sources.frames import FrameChannels, Words, unequal_frames
from voxelbeam.transforms.formats.dicom.series import Item
from voxelbeam.transforms.formats.scan import NAME_FRAMES

_MOST_LISTED = 20


@dataclass
class Draft:
    """A case in the making."""

    case_id: str
    subject: str
    picks: list[list[Item] | Missing]
    """For each name of a channel: its volume, or the frames of its scan."""
    faults: list[Fault] = field(default_factory=list)
    labels: list[Item] = field(default_factory=list)
    drawn_on: Item | None = None
    frame_of: str = ""
    may_lack: bool = False
    """Whether it may do without some of its channels."""

    @property
    def scan_id(self) -> str:
        return self.frame_of or self.case_id

    @property
    def volumes(self) -> list[Item]:
        return [volume for pick in self.picks if not isinstance(pick, Missing) for volume in pick]

    @property
    def missing(self) -> list[Missing]:
        return [pick for pick in self.picks if isinstance(pick, Missing)]

    @property
    def by_channel(self) -> list[Item | None]:
        return [one for pick in self.picks for one in ([None] if isinstance(pick, Missing) else pick)]

    @property
    def is_sound(self) -> bool:
        return bool(self.volumes) and not self.faults and (self.may_lack or not self.missing)


class Drafted(NamedTuple):
    drafts: list[Draft]
    channels: tuple[str, ...]
    notices: tuple[Notice, ...] = ()


def drafts_of(volumes: Sequence[Item], chosen: ChosenSeries, recipe: Recipe) -> Drafted:
    """A case for each scan or, where channels are named, for each study. An index's cells win over both."""
    stated = {row.channel.lower(): row.channel for row in chosen.rows.values() if row.channel}
    if recipe.modalities or stated:
        named = [Channel(stated[name], (stated[name],)) for name in sorted(stated)]
        channels = with_sequences(
            parse_channels(recipe.modalities, volumes) if recipe.modalities else named, volumes
        )
        drafts = [
            replace(_of_study(name, own, channels, chosen), may_lack=recipe.missing_channel == "zero")
            for name, own in _studies(volumes, chosen).items()
        ]
        names = tuple(channel.name for channel in channels)
    else:
        drafts, names = list(_scans(volumes, chosen)), (_only_modality(volumes, chosen),)
    if recipe.frames == "channels":
        drafted = _frames_as_channels(drafts, names)
    elif recipe.frames == "cases":
        drafted = Drafted([frame for draft in drafts for frame in _frames_as_cases(draft)], names)
    else:
        drafted = Drafted(
            [replace(draft, faults=[*draft.faults, *_unnamed(draft, names)]) for draft in drafts], names
        )
    joined = [draft.case_id for draft in drafts if len({volume.subject for volume in draft.volumes}) > 1]
    message = (
        "The column case joins volumes of different PatientIDs. Each such case has its first channel's as its "
        "subject, so the other's cases may lie in another split."
    )
    notices = [notice("joined_subjects", message, joined)] if joined else []
    return drafted._replace(notices=(*drafted.notices, *notices))


def _only_modality(volumes: Sequence[Item], chosen: ChosenSeries) -> str:
    counts = Counter(modality for modality, _ in {(volume.modality, volume.scan) for volume in volumes})
    if len(counts) > 1:
        held = ", ".join(f"{name} ({plural(count, 'volume')})" for name, count in sorted(counts.items()))
        raise UsageError(
            f"The source holds several modalities: {held}. Name each study's channels with --modalities, such as "
            f"--modalities {','.join(sorted(counts))}. Or: {chosen.advice('keep the rows that you want')}"
        )
    return volumes[0].modality


def _scans(volumes: Sequence[Item], chosen: ChosenSeries) -> Iterator[Draft]:
    groups = defaultdict(list)
    for volume in volumes:
        groups[chosen.case_of(volume), "" if chosen.case_of(volume) else volume.scan].append(volume)
    for (name, scan), own in groups.items():
        draft = Draft(name or (scan if own[1:] else own[0].id), own[0].subject, [own])
        if len({volume.scan for volume in own}) > 1:
            cause = f"Its case {name} has {_listed(own)}, and no channels."
            remedy = "Write each one's name under channel, or name them with --modalities."
            draft.faults.append(Fault(chosen.rows[own[0].id].place, cause, remedy))
        yield draft


def _studies(volumes: Sequence[Item], chosen: ChosenSeries) -> dict[str, list[Item]]:
    """The volumes that each case may take. One without a case goes with its study's, if that has just one."""
    named = defaultdict(set)
    for volume in filter(chosen.case_of, volumes):
        named[volume.study_id].add(chosen.case_of(volume))
    by_case = defaultdict(list)
    for volume in volumes:
        names = named[volume.study_id] or {volume.study_id}
        if own := chosen.case_of(volume) or (min(names) if len(names) == 1 else ""):
            by_case[own].append(volume)
    return by_case


def _of_study(case_id: str, study: list[Item], channels: Sequence[Channel], chosen: ChosenSeries) -> Draft:
    draft = Draft(case_id, study[0].subject, [])
    free = [volume for volume in study if not chosen.channel_of(volume)]
    for channel in channels:
        stated = [volume for volume in study if chosen.channel_of(volume).lower() == channel.name.lower()]
        picked = stated or channel.picks([one for one in free if chosen.case_of(one)]) or channel.picks(free)
        scans = len({volume.scan for volume in picked})
        if scans == 1 and not {volume.id for volume in picked} & {volume.id for volume in draft.volumes}:
            draft.picks.append(picked)
            continue
        count = f"{scans} volumes" if scans > 1 else "another channel's volume" if picked else "no volume"
        asked = channel.name if channel.is_bare else f"{channel.name}={'|'.join(channel.patterns)}"
        cause = f"{asked} names {count} of its study, which has: {_listed(study)}."
        remedy = (
            "Name each channel by its Modality, by a word that only its description has, or by patterns, as in "
            f"'adc=*ADC*|Apparent*'. Or: {chosen.advice(f'write {channel.name} under channel in its row')}"
        )
        if picked and all(volume.reason for volume in picked):  # Only their Modality names those.
            remedy = chosen.advice(f"write {channel.name} under channel in the row that you want")
        if stated:
            cause = f"{channel.name} stands under channel for {_listed(stated)}, of one case."
            draft.faults.append(
                Fault(chosen.rows[stated[0].id].place, cause, "Leave it in one of those rows.")
            )
        elif picked:
            draft.faults.append(Fault(picked[0].files[0].path, cause, remedy))
        else:
            draft.picks.append(Missing(study[0].files[0].path, cause, remedy))
    return replace(draft, subject=(draft.volumes or study)[0].subject)


def _listed(volumes: Sequence[Item]) -> str:
    frames = defaultdict(list)
    for volume in volumes:
        frames[volume.scan].append(volume)
    titles = (
        f"{own[0].scan_title} with the frames {some(_words(own), 4)}" if own[1:] else own[0].title
        for own in frames.values()
    )
    return some(titles, _MOST_LISTED)


def _words(frames: Sequence[Item]) -> Words:
    return tuple(frame.frame.replace(" ", "_") for frame in frames)


def _scan_picks(draft: Draft) -> dict[int, list[Item]]:
    """Its picks by their places, if it is sound."""
    if not draft.is_sound:
        return {}
    return {place: pick for place, pick in enumerate(draft.picks) if isinstance(pick, list)}


def _unnamed(draft: Draft, channels: Sequence[str]) -> Iterator[Fault]:
    for pick in draft.picks if not draft.faults else ():
        if isinstance(pick, list) and pick[1:]:
            cause = f"Its series has {len(pick):,} frames: {some(_words(pick))}."
            names = _words(pick[:2])
            if set(names) & {name.lower() for name in channels}:  # There t1 has named a sequence.
                names = tuple(re.sub(r"[\W_]+", "_", frame.description).strip("_") for frame in pick[:2])
            remedy = f"{NAME_FRAMES} Or take some by name, as in --modalities {','.join(names)}."
            yield Fault(pick[0].files[0].path, cause, remedy)


def _frames_as_channels(drafts: Sequence[Draft], names: Sequence[str]) -> Drafted:
    whole = {draft.case_id: picks for draft in drafts if (picks := _scan_picks(draft))}
    plans = [
        FrameChannels.of(
            name, {case_id: _words(picks[place]) for case_id, picks in whole.items() if place in picks}
        )
        for place, name in enumerate(names)
    ]
    for draft in drafts:
        if draft.case_id in whole:
            for place, pick in whole[draft.case_id].items():
                draft.faults += plans[place].faults(pick[0].files[0].path, len(pick))
            draft.picks = [
                pick
                for pick, plan in zip(draft.picks, plans, strict=True)
                for _ in (plan.words if isinstance(pick, Missing) else [pick])
            ]
    channels = tuple(own for name, plan in zip(names, plans, strict=True) for own in plan.names(name))
    return Drafted(list(drafts), channels, tuple(one for plan in plans for one in plan.notices))


def _frames_as_cases(draft: Draft) -> list[Draft]:
    picks = list(_scan_picks(draft).values())
    words = _words(max(picks, key=len, default=[]))
    if not words[1:]:
        return [draft]
    if faults := unequal_frames(picks[0][0].files[0].path, list(map(len, picks))):
        return [replace(draft, faults=faults)]
    return [
        Draft(
            f"{draft.case_id}_{word}",
            draft.subject,
            [pick if isinstance(pick, Missing) else [pick[frame if pick[1:] else 0]] for pick in draft.picks],
            frame_of=draft.case_id,
            may_lack=draft.may_lack,
        )
        for frame, word in enumerate(words)
    ]
