"""A dataset in a few lines of text."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec
from math import inf

from voxelbeam.errors import plural, some
from voxelbeam.geometry import shape_text
from voxelbeam.manifest import Channel, Manifest, Notice, Taken, Target, all_shards, folds_of

_TAKEN_LINES, _TAKEN_NAMES, _NAME_LENGTH = 24, 8, 80

_MOST_WORDS = 20  # Enough to show a misspelt diagnosis, or an "unknown".


def print_built(manifest: Manifest, out: str, seconds: float) -> None:
    print_warnings(*manifest.warnings)
    for fault in manifest.skipped:
        print(f"Skipped {fault}", file=sys.stderr)
    print(describe(manifest), _line("Time", f"{seconds:.1f} s"), loading_line(manifest, out), sep="\n")


def print_warnings(*warnings: Notice | str) -> None:
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def describe(manifest: Manifest, *, estimated: bool = False) -> str:
    shards = all_shards(manifest)
    splits = ", ".join(f"{split.cases:,} {name}" for name, split in manifest.splits.items())
    skipped = {fault.case_id for fault in manifest.skipped}
    lines = [
        _line("Dataset", f"{manifest.kind} from layout {manifest.recipe.resolved.get('layout')}"),
        _line("Cases", splits + f"; {len(skipped):,} skipped" * bool(skipped)),
    ]
    if manifest.channels:
        shape = f"{shape_text(manifest.shape[:3])} voxels" if manifest.shape else "shapes differ"
        spacing = f", {shape_text(manifest.spacing)} mm" if manifest.spacing else ""
        lines.append(_line("Box", f"{manifest.box or 'one for each case'}: {shape}{spacing}"))
        width = max(len(channel.name) for channel in manifest.channels)
        for index, channel in enumerate(manifest.channels):
            present = f"; in {plural(manifest.present[index], 'case')}" if manifest.present else ""
            text = f"{channel.name:{width}}  {_statistics(channel)}{present}"
            lines.append(_line("" if index else "Channels", text))
    lines += _taken_lines("Series", manifest.descriptions)
    if manifest.labels:
        classes = (f"{label.index} {label.name} ({label.voxels:,})" for label in manifest.labels)
        lines.append(_line("Classes", some(classes, 8)))
    if counts := list(zip(manifest.labels, manifest.annotated, strict=False))[1:]:
        known = (f"{label.name} in {plural(count, 'case')}" for label, count in counts)
        lines.append(_line("Known", some(known, 8)))
    lines += _taken_lines("Taken", manifest.structures)
    if manifest.ignore_index is not None:
        value = manifest.recipe.resolved.get("ignore_label")
        ignored = "cases without a label" if value is None else f"source value {value}"
        lines.append(_line("Ignored", f"{ignored}, with weight 0"))
    if manifest.targets:
        lines.append(_line("Targets", "; ".join(map(_target, manifest.targets))))
    for index, files in enumerate(manifest.left_out):
        lines.append(_line("" if index else "Left out", f"{files.reason} ({plural(files.count, 'file')})"))
    size = "about " * estimated + size_text(sum(shard.bytes for shard in shards))
    gzip = " before gzip" if estimated else " with gzip"
    stored = f" of {manifest.dtype}" * bool(manifest.dtype) + gzip * (manifest.compression == "gzip")
    records = plural(sum(shard.records for shard in shards), "record")
    lines.append(_line("Size", f"{size}{stored}: {records} in {plural(len(shards), 'shard')}"))
    return "\n".join(lines)


def loading_line(manifest: Manifest, out: str) -> str:
    """The line of Python that loads this dataset: with TensorFlow if that is installed, and else as NumPy."""
    folds = list(folds_of(manifest).values())
    is_for_training = bool(folds) or "train" in manifest.splits
    split = next(iter(manifest.splits))
    choice = f", fold={folds[0]}" if folds else "" if is_for_training else f", split={split!r}"
    patch = _usual_patch(manifest)
    if not find_spec("tensorflow"):
        opened = f"import voxelbeam; dataset = voxelbeam.open({out!r})"
        if manifest.kind == "images" or not is_for_training:
            return _line("Load", f"{opened}; case = dataset[dataset.cases()[0]]")
        choice += ", channels_first=True" * bool(find_spec("torch"))
        return _line("Load", f"{opened}; batches = dataset.patches(patch={patch}{choice}).batches(2)")
    if manifest.kind == "images":
        crop = manifest.recipe.resolved.get("image_crop", 512)
        call = f"image_input({out!r}, batch_size=2{f', crop={crop, crop}' * (crop != 512)}{choice})()"
    elif is_for_training:
        targets = ["annotated"] * bool(manifest.annotated) + ["present"] * bool(manifest.present)
        targets += [
            one.name
            for one in manifest.targets
            if one.name not in (*targets, "label" * bool(manifest.labels))
        ]
        choice += f", targets={targets}" * bool(targets)
        call = f"train_input({out!r}, batch_size=2, patch={patch}{choice})()"
    else:  # Only the model's user knows the patch that it was trained on.
        call = f"predict(model, {out!r}, {split!r}, patch=training_patch)"
    return _line("Load", f"from voxelbeam import loaders; batches = loaders.{call}")


def _usual_patch(manifest: Manifest) -> tuple[int, ...]:
    """A classifier sees whole scans, where they have one shape."""
    longest = inf if manifest.targets and not manifest.labels else 128
    patch = tuple(int(min(longest, side)) for side in manifest.shape[:3]) if manifest.shape else (32, 32, 32)
    return patch[1:] if manifest.kind == "slices" or patch[0] == 1 else patch


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _taken_lines(title: str, all_taken: Sequence[Taken]) -> list[str]:
    """Those that have only their own name share a line, so that a hundred of them cannot hide one that has more."""
    plain = [taken for taken in all_taken if list(taken.cases) == [taken.name] and not taken.unknown]
    others = [taken for taken in all_taken if taken not in plain]
    if len(others) > _TAKEN_LINES:
        others.sort(key=lambda taken: -len(taken.cases))
    texts = [f"{_printable(taken.name)}: {_taken(taken)}" for taken in others[:_TAKEN_LINES]]
    if others[_TAKEN_LINES:]:
        texts.append(f"and {len(others) - _TAKEN_LINES:,} more, in manifest.json")
    if plain:
        texts.append(f"only their own names: {some(map(_taken, plain), _TAKEN_NAMES)}")
    return [_line("" if index else title, text) for index, text in enumerate(texts)]


def _taken(taken: Taken) -> str:
    names = [f"{_printable(name)} ({plural(count, 'case')})" for name, count in taken.cases.items()]
    more = len(names[_TAKEN_NAMES:]) + taken.more
    unknown = f"; not on record for {plural(taken.unknown, 'case')}" * bool(taken.unknown)
    return ", ".join(names[:_TAKEN_NAMES]) + f" and {plural(more, 'more name')}" * bool(more) + unknown


def _printable(name: str) -> str:
    """A header's text must not steer the terminal."""
    shown = "".join(letter if letter.isprintable() else "?" for letter in name[:_NAME_LENGTH])
    return shown + "…" * (len(name) > _NAME_LENGTH)


def _target(target: Target) -> str:
    values = "any of " * (target.kind == "words") + (some(target.words, _MOST_WORDS) or "numbers")
    missing = f", missing in {plural(target.missing, 'case')}" if target.missing else ""
    return f"{target.name} ({values}){missing}"


def _statistics(channel: Channel) -> str:
    measured = f"mean {channel.mean:.6g}, std {channel.std:.6g}" if channel.count else "no train voxels"
    scaling = channel.scaling
    applied = f"normalize {channel.normalize}"
    if channel.normalize in ("global", "ct") and scaling.shift != channel.mean:
        applied = f"normalised by mean {scaling.shift:.6g}, std {scaling.scale:.6g}"
    clip = f", clipped to {scaling.clip[0]:.6g} … {scaling.clip[1]:.6g}" if scaling.clip else ""
    return f"{measured}; {applied}{clip}"


def _line(title: str, text: str) -> str:
    return f"{title:<9}{text}"
