"""The functional groups, in which a multi-frame file describes each of its frames."""

from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.elements import Elements


class FrameGroups:
    """One frame's groups. A classic image has none, and holds the same elements itself."""

    def __init__(self, elements: Elements, shared: Elements | None, own: Elements | None) -> None:
        self.elements = elements
        self._levels = [level for level in (own, shared) if level]

    def __getitem__(self, tag: int) -> Elements:
        """The frame's own group, or else the one that all frames share, or else the file's elements."""
        for level in self._levels:
            if group := level.item(tag):
                return group
        return self.elements


def frame_groups(elements: Elements, frames: int) -> list[FrameGroups]:
    """The groups of each of a file's `frames`, or nothing if there are several and it does not describe them."""
    shared = elements.item(tags.SHARED_FUNCTIONAL_GROUPS)
    own = elements.items(tags.PER_FRAME_FUNCTIONAL_GROUPS)
    if not own:
        return [FrameGroups(elements, shared, None)] if frames == 1 else []
    if len(own) != frames:
        raise ValueError(f"it has {frames:,} frames, and describes {len(own):,}")
    return [FrameGroups(elements, shared, groups) for groups in own]
