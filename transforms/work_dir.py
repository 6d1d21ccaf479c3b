"""`OUT/.work/`: what an unfinished build keeps between its stages, and for its next try."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from voxelbeam import storage

WORK = ".work"
RUNNER = "runner"


@dataclass(frozen=True)
class WorkDir:
    out: str
    fingerprint: str

    @property
    def data_folder(self) -> str:
        """Where the build's shards and rows go, relative to OUT."""
        return f"data-{self.fingerprint}"

    @property
    def surveys(self) -> str:
        """Shared by all builds at OUT, since mending a case changes the fingerprint."""
        return storage.join(self.out, WORK, "surveys")

    @property
    def folder(self) -> str:
        return storage.join(self.out, WORK, self.fingerprint)

    @property
    def cases(self) -> str:
        """The listed cases, which would not fit in a job's graph."""
        return storage.join(self.folder, "cases.jsonl")

    @property
    def faults(self) -> str:
        return storage.join(self.folder, "faults.jsonl")

    @property
    def draft(self) -> str:
        """The manifest, with estimates for its shards' sizes and no checksums."""
        return storage.join(self.folder, "draft.json")

    @property
    def contents(self) -> str:
        """A hash of the voxels and grids that the draft was made from."""
        return storage.join(self.folder, "contents")

    @property
    def earlier_rows(self) -> str:
        """When appending: the dataset's rows so far, with their warnings brought up to date."""
        return storage.join(self.folder, "rows", "earlier.jsonl")

    def rows_of(self, shard: str) -> str:
        """The lines of `cases.jsonl` that a shard's writer leaves for the commit."""
        return storage.join(self.folder, "rows", f"{PurePosixPath(shard).stem}.jsonl")

    @property
    def kept_voxels(self) -> str:
        """Resampled voxels or tiles, on their way from the first pass to the second."""
        return storage.join(self.folder, "voxels")

    @property
    def repairs(self) -> str:
        """The shards that a finished dataset has lost, each with its cases."""
        return storage.join(self.folder, "repairs.jsonl")

    @property
    def stopped(self) -> str:
        """An empty file, left by a build that has failed: nothing is writing its shards any more."""
        return storage.join(self.folder, "stopped")

    @property
    def overwriting(self) -> str:
        """An empty file that says that the surveys are this `--overwrite`'s own, and so may be carried on from."""
        return storage.join(self.folder, "overwriting")

    @property
    def runner(self) -> str:
        """The runner's own staging and temporary files."""
        return storage.join(self.folder, RUNNER)

    @property
    def obsolete(self) -> str:
        """The files to delete once the manifest has landed, in case the build is killed just then."""
        return storage.join(self.folder, "obsolete.jsonl")
