"""Small datasets written without the build, and ways to read them back."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import google_crc32c
import numpy as np
import tensorflow as tf

from voxelbeam.geometry import Grid
from voxelbeam.manifest import CaseRow, Channel, Label, Manifest, Recipes, Scaling, Shard, Split
from voxelbeam.records import encode_record, gzipped, numpy_dtype

CLASSES = 4
BACKGROUND = -7.3


@dataclass
class Scan:
    image: np.ndarray
    label: np.ndarray | None = None
    split: str = "train"
    spacing: tuple[float, float, float] | None = None
    targets: dict = field(default_factory=dict)


@dataclass
class Picture:
    encoded: bytes
    extent: tuple[int, int]
    duplicates: int = 1
    split: str = "train"


def class_at(positions):
    """A label that no shift, flip or turn maps onto itself."""
    d, h, w = np.moveaxis(np.asarray(positions).astype(np.int64), -1, 0)
    return (((d * 7919 + h * 104729 + w * 1299709) ** 2 // 1000) % CLASSES).astype(np.uint8)


def coded(number, shape, split="train", labelled=True):
    """A scan whose four channels are each voxel's d, h and w, and the case's number."""
    positions = np.moveaxis(np.indices(shape), 0, -1)
    image = np.concatenate([positions, np.full((*shape, 1), number)], axis=-1).astype(np.float32)
    return Scan(image, class_at(positions) if labelled else None, split)


def write_scans(folder, scans, *, kind="volumes", dtype="float32", classes=CLASSES, **options):
    """Case n is named `case<n>`."""
    label_dtype = "uint8" if classes <= 256 else "uint16"
    ignore_index = options.get("ignore_index", -1)
    channels = scans[0].image.shape[-1]

    def features(name, image, label, depth):
        record = {
            "case_id": name.encode(),
            "shape": list(image.shape),
            "origin": [depth, 0, 0],
            "image": image.astype(numpy_dtype(dtype)).tobytes(),
            "background": np.full(channels, BACKGROUND, np.float32),
        }
        if label is not None:
            values = [value for value in np.unique(label).tolist() if value not in (0, ignore_index)]
            samples = [np.flatnonzero(label == value)[:256] for value in values]
            index = np.concatenate([np.zeros(0, np.int64), *samples])
            record["label"] = label.astype(label_dtype).tobytes()
            record |= {"foreground_index": index.tolist(), "foreground_class": label.flat[index].tolist()}
        return record

    def describe(name, scan):
        depth = len(scan.image)
        parts = [slice(d, d + 1) for d in range(depth)] if kind == "slices" else [slice(0, depth)]
        label = scan.label
        records = [features(name, scan.image[p], None if label is None else label[p], p.start) for p in parts]
        voxels = None if label is None else dict(enumerate(np.bincount(label.ravel()).tolist()))
        facts = {
            "shape": scan.image.shape,
            "targets": scan.targets,
            "grid": Grid(scan.image.shape[:3], scan.spacing),
        }
        return records, facts | {
            "ignored_voxels": (voxels or {}).pop(ignore_index, 0),
            "label_voxels": voxels,
        }

    shapes = {scan.image.shape for scan in scans}
    labelled = any(scan.label is not None for scan in scans)
    statistics = {"mean": 0, "std": 1, "count": 1, "normalize": "none", "scaling": Scaling()}
    return _write(
        folder,
        scans,
        describe,
        kind=kind,
        dtype=dtype,
        label_dtype=label_dtype if labelled else None,
        shape=shapes.pop() if len(shapes) == 1 else None,
        channels=[Channel(name=f"channel{n}", **statistics) for n in range(channels)],
        labels=[Label(index=n, name=str(n), voxels=0, value=n) for n in range(classes * labelled)],
        **options,
    )


def write_pictures(folder, pictures, **options):
    def describe(name, picture):
        (y, x), duplicates = picture.extent, picture.duplicates
        record = {"filename": name.encode(), "bytes": picture.encoded, "y": [y], "x": [x]}
        return [record | {"duplicates": [duplicates]}], {"shape": (1, y, x, 3), "duplicates": duplicates}

    nothing = {"dtype": None, "label_dtype": None, "shape": None, "channels": (), "labels": ()}
    return _write(folder, pictures, describe, kind="images", **nothing, **options)


def _write(folder, cases, describe, *, shards=1, compression="none", **manifest):
    """Cases are dealt out to each split's shards in turn. Every other shard lies in an appended folder."""
    folder, by_split, rows, splits = Path(folder), defaultdict(list), [], {}
    for number, case in enumerate(cases):
        by_split[case.split].append((f"case{number}", case))
    for split, members in by_split.items():
        written = []
        for number in range(min(shards, len(members))):
            path, chunks, count = f"data-{number % 2}/{split}-{number:05}.tfrecord", [], 0
            for name, case in members[number::shards]:
                records, facts = describe(name, case)
                place = {"shard": path, "first_record": count, "records": len(records)}
                rows.append(CaseRow(case_id=name, subject=name, split=split, **place, **facts))
                chunks += [chunk for record in records for chunk in encode_record(record)]
                count += len(records)
            data = b"".join(gzipped(chunks) if compression == "gzip" else chunks)
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
            written.append(Shard(path=path, records=count, bytes=len(data), crc32c=google_crc32c.value(data)))
        splits[split] = Split(cases=len(members), records=sum(s.records for s in written), shards=written)
    (folder / "data-0/cases.jsonl").write_text("".join(row.model_dump_json() + "\n" for row in rows))
    document = Manifest(
        fingerprint="0",
        recipe=Recipes(asked={}, resolved={}),
        compression=compression,
        spacing=None,
        box=None,
        splits=splits,
        cases="data-0/cases.jsonl",
        **manifest,
    )
    (folder / "manifest.json").write_text(document.model_dump_json())
    return folder


def host(index, hosts, replicas=None):
    return tf.distribute.InputContext(hosts, index, replicas or hosts)


def gather(dataset, batches=-1):
    """The first batches, joined along the batch axis."""
    taken = list(dataset.take(batches).as_numpy_iterator())
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *taken)
