"""The command as a process of its own, which may do things to start faster that a library must not."""

import gc
import io
import sys

from voxelbeam.cli import main

# Beam imports each of these if it can, which takes a second in all. A local build uses none of them.
_OPTIONAL_FOR_BEAM = (
    "apache_beam.io.gcp.gcsfilesystem",
    "apitools",
    "google.cloud.bigquery",
    "google.cloud.bigquery_storage_v1",
    "google.cloud.dataflow",
    "google.cloud.pubsub",
    "pymongo",
)


def run() -> int:
    if not any(word.startswith("--runner") for word in sys.argv):
        sys.modules.update(dict.fromkeys(_OPTIONAL_FOR_BEAM))  # type: ignore[arg-type]
    # Imports and case lists make many objects that stay; by default they are scanned again and again.
    gc.set_threshold(200_000)
    # A summary's × must not fail a finished build in an ASCII locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = main()
    gc.freeze()
    return status
