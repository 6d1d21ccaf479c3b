"""Everything that decides a dataset's bytes, apart from its sources."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from voxelbeam import option_values as values
from voxelbeam.errors import UsageError, nearest
from voxelbeam.option_values import AS_LIST, AS_NUMBER, AS_WORD, MAX_CLASS
from voxelbeam.options import Option, flag

__all__ = ["MAX_CLASS", "OPTIONS", "Recipe"]

LayoutName = Literal[
    "auto", "brats", "folders", "pairs", "decathlon", "bids", "dicom", "table", "oai", "images", "tfrecord"
]
Normalize = Literal["auto", "global", "case", "ct", "range", "rgb", "none"]
_ALL_KINDS = ("volumes", "images")


def _of_split(metavar: str, help: str, **facts: Any) -> Option:
    return Option("splits", metavar, help, kinds=_ALL_KINDS, affects_survey=False, **facts)


class Recipe(BaseModel):
    """The options of a build, checked when made. `docs/options.md` explains each.

    Each keyword argument is a flag of `voxelbeam build`, with `_` for `-`. It takes its natural Python value
    or the text of its flag, and None stands for the layout's default. A wrong one raises `UsageError`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    layout: Annotated[
        LayoutName,
        AS_WORD,
        Option(
            "sources",
            "NAME",
            "how the files are arranged (default: auto)",
            on_append="free",
            kinds=_ALL_KINDS,
        ),
    ] = "auto"
    modalities: Annotated[
        values.Names | None,
        Option("sources", "A,B", "the channels, in this order; in DICOM also NAME=PATTERN", on_fit="asked"),
    ] = None
    truth: Annotated[
        values.Name | None,
        Option(
            "labels",
            "NAME",
            "the label's file, folder or column, or none",
            on_append="default",
            on_fit="asked",
        ),
    ] = None
    unlabelled: Annotated[
        Literal["error", "test", "background", "train", "skip"],
        AS_WORD,
        Option(
            "labels",
            "MODE",
            "a case without a label: error (default), test, background, train or skip",
            on_append="default",
        ),
    ] = "error"
    label_map: Annotated[
        values.LabelMap | None,
        Option("labels", "4:3,5:0", "source value to class", on_append="default", on_fit="default"),
    ] = None
    validation: Annotated[
        values.Share | None,
        _of_split("F", "share of the subjects held out (default: 1/11)", on_fit="refused"),
    ] = None
    splits: Annotated[
        values.Path | None,
        _of_split(
            "FILE",
            "a case,split table, or nnU-Net's splits_final.json",
            on_append="free",
            on_fit="refused",
            is_path=True,
        ),
    ] = None
    folds: Annotated[
        Annotated[int, Field(ge=2)] | None,
        _of_split("N", "cross-validation folds of disjoint subjects", on_fit="refused"),
    ] = None
    seed: Annotated[int, _of_split("N", "the seed of the split (default: 0)")] = 0
    subject: Annotated[
        values.Subject | None, _of_split("REGEX", "its first group, in a case's name, is the subject")
    ] = None
    orientation: Annotated[
        values.Orientation,
        Option("geometry", "CODE", "LPS (default), RAS or another, or keep", on_fit="fixed"),
    ] = "LPS"
    spacing: Annotated[
        values.Spacing, Option("geometry", "D,H,W", "resample to these mm, or to the median", on_fit="fixed")
    ] = None
    crop: Annotated[
        values.CropText,
        Option("geometry", "MODE", "auto (default), global, case, none, HxW or DxHxW", on_fit="fixed"),
    ] = "auto"
    normalize: Annotated[
        tuple[Annotated[Normalize, AS_WORD], ...],
        AS_LIST,
        Field(min_length=1),
        Option(
            "intensities",
            "MODE",
            "auto (default), global, case, ct, range, rgb or none",
            on_fit="fixed",
        ),
    ] = ("auto",)
    mean: Annotated[
        Annotated[tuple[FiniteFloat, ...], AS_LIST] | None,
        Option("intensities", "A,B", "normalise by these means, with --std", on_fit="fixed"),
    ] = None
    std: Annotated[
        Annotated[tuple[Annotated[FiniteFloat, Field(gt=0)], ...], AS_LIST] | None,
        Option("intensities", "A,B", "normalise by these deviations, with --mean", on_fit="fixed"),
    ] = None
    mask: Annotated[
        Literal["nonzero", "none", "label"],
        AS_WORD,
        Option(
            "intensities", "MODE", "what statistics count: nonzero (default), none or label", on_fit="fixed"
        ),
    ] = "nonzero"
    clip: Annotated[
        values.Clip | None,
        Option(
            "intensities",
            "LO,HI",
            "clip before the statistics; by channel, as CT=-200:300,PT=0:15",
            on_fit="fixed",
        ),
    ] = None
    zero_background: Annotated[bool, Option("intensities", None, "leave a zero voxel 0", on_fit="fixed")] = (
        False
    )
    fit_from: Annotated[
        values.Path | None,
        Option("sources", "DATASET", "prepare new scans as that dataset's were", is_path=True),
    ] = None
    image_crop: Annotated[
        int,
        Field(ge=1),
        Option("geometry", "N", "the crop that pictures are drawn for (default: 512)", kinds=("images",)),
    ] = 512
    records: Annotated[
        Literal["volume", "slices", "tiles"],
        AS_WORD,
        Option(
            "records",
            "KIND",
            "volume (default), slices, or compressed tiles, which suit a bucket",
            on_fit="default",
        ),
    ] = "volume"
    dtype: Annotated[
        Literal["float32", "float16", "bfloat16"],
        AS_WORD,
        Option("records", "TYPE", "float32 (default), float16 or bfloat16", on_fit="default"),
    ] = "float32"
    compression: Annotated[
        Literal["none", "gzip"],
        AS_WORD,
        Option(
            "records",
            "none|gzip",
            "the shards' compression (default: none)",
            kinds=_ALL_KINDS,
            affects_survey=False,
        ),
    ] = "none"
    shards: Annotated[
        values.Shards,
        Option(
            "records",
            "N",
            "train shards (default: about 256 MiB each)",
            on_append="free",
            kinds=_ALL_KINDS,
            affects_survey=False,
        ),
    ] = None
    classes: Annotated[
        values.Classes | None,
        Option(
            "labels",
            "A,B=PATTERN",
            "classes from named structures (default: all, sorted)",
            on_append="default",
            on_fit="default",
        ),
    ] = None
    ignore_label: Annotated[
        Annotated[int, Field(ge=-MAX_CLASS, le=MAX_CLASS)] | None,
        Option("labels", "V", "the value of voxels that nobody annotated", on_fit="default"),
    ] = None
    metadata: Annotated[
        values.Path | None,
        Option(
            "labels",
            "FILE",
            "a table of the targets, by case, subject, file name or UID",
            on_append="free",
            kinds=_ALL_KINDS,
            affects_survey=False,
            is_path=True,
        ),
    ] = None
    targets: Annotated[
        values.Names | None, Option("labels", "A,B", "columns to store with each case", affects_survey=False)
    ] = None
    align: Annotated[
        values.Name | None,
        Option("geometry", "CHANNEL", "resample a case's other files onto this one's grid", on_fit="default"),
    ] = None
    pet: Annotated[
        Literal["suv", "raw"],
        AS_WORD,
        Option(
            "intensities", "suv|raw", "DICOM PET as body-weight SUV (default), or as stored", on_fit="fixed"
        ),
    ] = "suv"
    slice_axis: Annotated[
        Literal[0, 2],
        AS_NUMBER,
        Option(
            "geometry",
            "0|2",
            "the axis of an HDF5 file's slices (default: 2)",
            on_append="default",
            on_fit="default",
        ),
    ] = 2
    frames: Annotated[
        Literal["channels", "cases"] | None,
        AS_WORD,
        Option(
            "sources",
            "channels|cases",
            "what a scan's phases, b-values or times become",
            on_append="default",
            on_fit="default",
        ),
    ] = None
    label_grid: Annotated[
        Literal["own", "image"],
        AS_WORD,
        Option(
            "labels",
            "own|image",
            "image: place a label as its image is, whatever its header says",
            on_append="default",
            on_fit="default",
        ),
    ] = "own"
    resize: Annotated[
        values.ResizeText | None,
        Option("geometry", "SIZE", "stretch to DxHxW or HxW, or scale the longest side to N", on_fit="fixed"),
    ] = None
    absent_class: Annotated[
        Literal["background", "unknown"],
        AS_WORD,
        Option(
            "labels",
            "MODE",
            "a class that a case lacks: background (default), or unknown",
            on_append="default",
            on_fit="default",
        ),
    ] = "background"
    missing_channel: Annotated[
        Literal["error", "zero"],
        AS_WORD,
        Option(
            "sources",
            "MODE",
            "a channel that a case lacks: error (default), or zero for background",
            on_append="default",
            on_fit="default",
        ),
    ] = "error"
    stratify: Annotated[
        values.Names | None,
        _of_split("A,B", "columns whose values each split gets its share of", on_fit="refused"),
    ] = None
    multi_label: Annotated[
        values.Names | None,
        Option("labels", "A,B", "targets whose cells list words, with | or ;", affects_survey=False),
    ] = None

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise UsageError("\n".join(_explain(problem, options) for problem in error.errors())) from None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if len(self.mean or ()) != len(self.std or ()):
            raise ValueError("--mean and --std go together, with as many values each")
        if self.mean and {"case", "range", "rgb", "none"} & set(self.normalize):
            raise ValueError(
                "--mean and --std cannot go with --normalize case or none, nor with range or rgb"
            )
        if self.records == "tiles" and self.compression != "none":
            raise ValueError("--records tiles are compressed already: leave out --compression")
        if self.resize and self.spacing:
            raise ValueError(
                "--resize sets each scan's spacing, and so cannot go with --spacing: give one of them"
            )
        if self.folds and self.validation:
            raise ValueError("--folds takes the place of --validation: give one of them")
        if self.stratify and self.splits:
            raise ValueError(
                "--splits says where each case goes, which leaves --stratify no choice: give one of them"
            )
        if self.stratify and self.validation == 0 and not self.folds:
            raise ValueError(
                "--stratify shares out the subjects that are held out, and --validation 0 holds out none"
            )
        if self.fit_from and self.unlabelled == "train":
            raise ValueError(
                "--unlabelled train cannot go with --fit-from, which puts every case in the test split"
            )
        if self.classes and self.label_map:
            raise ValueError("--classes is for named structures and --label-map for values: give one of them")
        if self.ignore_label in (self.label_map or {}):
            raise ValueError(f"--label-map gives a class to {self.ignore_label}, which is the --ignore-label")
        return self


OPTIONS: dict[str, Option] = {
    name: next(fact for fact in field.metadata if isinstance(fact, Option))
    for name, field in Recipe.model_fields.items()
}


def _explain(problem: Any, options: dict[str, Any]) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return f"{message}."
    field = problem["loc"][0]
    if problem["type"] == "extra_forbidden":
        return f"There is no option {field!r}.{nearest(field, Recipe.model_fields)}"
    return f"{flag(field)} {options[field]!r}: {message[0].lower()}{message[1:]}."
