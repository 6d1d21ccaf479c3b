"""Asking a Flink cluster what it is, since Beam's defaults are the newest Flink and a single slot."""

import json
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

from apache_beam.options.pipeline_options import FlinkRunnerOptions, PipelineOptions

from voxelbeam.errors import DataError, plural

_SECONDS = 30


def has_flink_cluster(options: PipelineOptions) -> bool:
    """Whether `options` name a Flink cluster, and not one that the job server starts within itself."""
    return options.view_as(FlinkRunnerOptions).flink_master not in ("[auto]", "[local]")


def fit_to_cluster(options: PipelineOptions) -> str:
    """Set Flink's version and the parallelism, where `options` have none. Returns a line for the user."""
    flink, given = options.view_as(FlinkRunnerOptions), options.get_all_options(drop_default=True)
    address = flink.flink_master if "://" in flink.flink_master else f"http://{flink.flink_master}"
    try:
        with urlopen(f"{address.rstrip('/')}/overview", timeout=_SECONDS) as answer:
            overview = json.load(answer)
        version, slots = overview["flink-version"], overview["slots-available"] or overview["slots-total"]
    except (OSError, ValueError, KeyError) as error:
        if isinstance(error, HTTPError) or address.startswith("https:"):
            return f"Flink at {address}"  # The job server may have the keys that this process lacks.
        cause = error.reason if isinstance(error, URLError) else error
        raise DataError(
            f"No Flink answers at {address} ({cause}). Start it, or mend --flink_master: "
            "it takes the HOST:PORT of the job manager's web page, whose port is 8081 by default."
        ) from None
    series = ".".join(version.split(".")[:2])
    if "flink_version" not in given and series in FlinkRunnerOptions.PUBLISHED_FLINK_VERSIONS:
        flink.flink_version = series
    if flink.parallelism < 1:
        if not slots:
            raise DataError(
                f"Flink at {address} has no task manager. Start some, or give --parallelism if it starts its own."
            )
        flink.parallelism = slots
    return f"Flink {version} at {address}: {plural(flink.parallelism, 'slot')}."
