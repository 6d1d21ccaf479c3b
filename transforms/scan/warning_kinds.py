"""The warnings that a case can carry. Its row holds the kind and a detail; the dataset says each kind once."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class WarningKind:
    message: str
    """The cause and the remedy. It may name `{crop}`, `{cut}`, `{overlap}` and `{as_ct}`."""
    with_details: bool = False
    """Whether the first cases are shown with their details, such as the class that each has lost."""
    score: float = 3.0
    """How suspicious it makes a case in the report, on the outliers' scale. With 0, those judge it instead."""
    lead_in: str = ""
    """What the report says before the detail, if not the kind."""


# The gravest first.
WARNING_KINDS = {
    "duplicate_across_splits": WarningKind(
        "Cases in different splits have the same voxels, so validation will flatter "
        "the model. Take the copies out, or tie them together with --subject.",
        score=inf,
    ),
    "duplicate": WarningKind("Some cases have the same voxels as another.", score=5),
    "not_hounsfield": WarningKind(
        "Some CTs are not in Hounsfield units. In DICOM, check their PixelRepresentation and RescaleIntercept. "
        "Otherwise convert them again from the scanner's files, with no window, or take them out.",
        with_details=True,
        score=12,
        lead_in="Not in Hounsfield units:",
    ),
    "not_suv": WarningKind(
        "Some PETs have an SUV that no patient has. Check their dose, which is in Bq, the patient's weight, "
        "which is in kg, and the time of the injection. For DICOM, --pet raw keeps the scanner's own values.",
        with_details=True,
        score=12,
        lead_in="No patient's SUV:",
    ),
    "placeholder_affine": WarningKind(
        "Some cases have the affine of a program that knew of no geometry, and are resampled as if it were true. "
        "Give their files the headers of the scans that they were made from, or take them out.",
        with_details=True,
        score=10,
    ),
    "placeholder_aligned": WarningKind(
        "Some channels have one shape, but only one of them has a real affine, and --align takes both at their "
        "word. If they lie on one grid, give them the same header.",
        with_details=True,
        score=10,
    ),
    "unrelated_files": WarningKind(
        "Some cases' DICOM files name different patients or frames of reference. Check that they belong together.",
        with_details=True,
    ),
    "class_lost": WarningKind(
        "Some cases lose a whole class. Keep it with a finer --spacing or --resize, a wider --crop, or another "
        "order of --classes.",
        with_details=True,
    ),
    "contrast_lost": WarningKind(
        "The clip leaves some cases little contrast. Check that they are the same kind of scan as the others, "
        "in the same unit, and check any --clip. It can name its channels, as in CT=-200:300,PT=0:15.",
        with_details=True,
    ),
    "mostly_cropped": WarningKind(
        "--crop {crop} cuts off most of what some cases show. Widen it, or use --crop global. To keep all at "
        "that size, choose a coarser --spacing or a smaller --resize.",
        with_details=True,
    ),
    "other_scale": WarningKind(
        "Some cases' values are on another scale than the earlier dataset's, and stay so when stored. Check their "
        "unit. If scanners differ that much, build the earlier dataset with --normalize case.",
        with_details=True,
    ),
    "other_axes": WarningKind(
        "--orientation keep stores some cases flipped or turned against the others. Build the first dataset "
        "with an --orientation such as LPS.",
        with_details=True,
    ),
    "label_moved": WarningKind(
        "Some labels have their image's very shape on another grid, and are resampled by their own headers. "
        "If they were drawn on that image and have lost its header, use --label-grid image.",
        with_details=True,
    ),
    "label_transposed": WarningKind(
        "Some labels have their image's shape with the axes in another order, and are resampled by a header that "
        "does not fit it. If they were drawn on that image, save them with its order of axes and its header.",
        with_details=True,
    ),
    "label_turned": WarningKind(
        "Some labels' own headers fit their image exactly, with the axes in another order or direction. "
        "--label-grid image overrules that, and so mirrors or turns them. If those headers are right, build these "
        "cases with --label-grid own, and --append the others.",
        with_details=True,
    ),
    "label_outside": WarningKind(
        "Some labels reach outside the --align channel, and are cut there. Check that they belong to it.",
        with_details=True,
    ),
    "uncovered": WarningKind(
        "Some files cover only part of the --align channel's grid, and the rest is filled as background. "
        "Check them in the report, or align to the smaller channel.",
        with_details=True,
    ),
    "unnamed_ct": WarningKind(
        "A channel holds a CT, and is not normalised as one: by default that goes by the channel's name, such as "
        "a column's heading, whatever its files say. Use {as_ct}.",
        with_details=True,
    ),
    "picture_is_scan": WarningKind(
        "Some pictures have 16 bits or several pages, and an image collection loads 8 bits of the first page. "
        "To keep all, build them as scans, with --layout pairs --truth none.",
        with_details=True,
    ),
    "class_absent": WarningKind(
        "Some cases lack a class, so all of it counts as background there. If it has another name, add that "
        "to --classes, as in 'tumour=GTV*|Mass'. If nobody drew it, use --absent-class unknown.",
        with_details=True,
    ),
    "class_empty": WarningKind(
        "Some structures are empty. Their class counts as annotated, and as absent there.", with_details=True
    ),
    "class_unknown": WarningKind(
        "Some cases lack a class, which counts as not annotated there. Their labels hold background in its place, "
        "so a loss must leave it out by `annotated`.",
        with_details=True,
        score=0,
    ),
    "unlabelled_background": WarningKind(
        "Some cases have no label, and are stored as all background. Check that they have no finding.",
        with_details=True,
        score=0,
    ),
    "unlabelled_train": WarningKind(
        "Some cases have no label, and train with weight 0.", with_details=True, score=0
    ),
    "missing_channel": WarningKind(
        "Some cases lack a channel, which is stored as background. Check that it has no other name there.",
        with_details=True,
        score=0,
    ),
    "unmatched_structures": WarningKind(
        "Some structures match no pattern of --classes, and are left out.", with_details=True
    ),
    "structures_overlap": WarningKind(
        "Some structures overlap. The class that comes later in --classes is kept.", with_details=True
    ),
    "changed_case": WarningKind(
        "Some cases that the dataset holds have changed or become faulty in the source. The dataset keeps them as "
        "they were. To take the changes in, build it again with --overwrite.",
        with_details=True,
    ),
    "flattened": WarningKind(
        "Global normalising leaves some cases with a std under 0.1, and so with few grey levels in "
        "bfloat16: their scanners' scales differ. Use --normalize case.",
        score=1,
        lead_in="Flattened by normalising:",
    ),
    "label_cut": WarningKind(
        "--crop {crop} cuts off {cut:,} label voxels. Widen it, or use --crop global.",
        score=6,
        lead_in="The crop cuts the label:",
    ),
    "own_box": WarningKind(
        "Some cases reach outside the earlier dataset's box, or lie on another grid. Each has its own "
        "box, so that no tissue is cut.",
        lead_in="Has a box of its own:",
    ),
    "empty_label": WarningKind(
        "Some label files have no foreground. Check them, and any --label-map.",
        score=8,
        lead_in="The label has",
    ),
    "overlap": WarningKind(
        "Masks overlap in {overlap:,} voxels. The lowest class is kept.", score=1, lead_in="Masks overlap:"
    ),
    "other_shape": WarningKind(
        "Some cases differ in shape from most, and the crop is {crop}. Check that they are whole scans of "
        "one kind. If they differ in resolution, use --spacing.",
        score=0,
    ),
    "other_spacing": WarningKind(
        "Cases differ in spacing, and the crop is {crop}. Use --spacing median to resample them.", score=0
    ),
    "slice_axis": WarningKind(
        "The shape of some HDF5 files suggests that their slices lie along another axis. Check --slice-axis.",
        with_details=True,
    ),
    "segments_outside": WarningKind(
        "Some segments reach outside their scan, and are cut there. Check that they were drawn on it.",
        with_details=True,
    ),
    "lossy_mask": WarningKind(
        "Some masks are JPEG, which blurs their edges. Grey from 128 up counts as marked."
    ),
    "exif_turned": WarningKind(
        "Some pictures are turned upright, as their EXIF data asks. Check that their masks were drawn that way."
    ),
    "transparency": WarningKind("Some images are partly transparent. Their alpha channel is not stored."),
    "pixdim_spacing": WarningKind(
        "Some files have an sform of unit lengths beside another pixdim. pixdim gives the spacing.",
        with_details=True,
    ),
    "no_orientation": WarningKind(
        "Some files do not say where their axes point in the patient. They are taken as LPS, as ITK takes them."
    ),
    "uneven_slices": WarningKind(
        "Some series lack slices or have uneven gaps. They are interpolated from their slices' true positions.",
        with_details=True,
    ),
    "partial_frame": WarningKind(
        "Some volumes repeat only a part of the slices that others of their series have. Check for missing files.",
        with_details=True,
    ),
    "shifted_frames": WarningKind(
        "Some series repeat their slices, but shifted within their planes. Those are volumes of their own, and no "
        "frames. To make channels of them, name each, as in --modalities pass1,pass2 --align pass1.",
        with_details=True,
    ),
    "mixed_slices": WarningKind(
        "Some volumes' slices follow each other on one grid, but were made in different ways, so their values may "
        "jump where they meet. Look at them in the report.",
        with_details=True,
    ),
    "joined_series": WarningKind(
        "Some volumes are joined from series of one slice each, which are alike and line up. Check that they "
        "belong together. To keep them apart, name each file in a table.",
        with_details=True,
    ),
    "unknown_unit": WarningKind(
        "Some files give their lengths in a unit that is not known. They are taken as millimetres.",
        with_details=True,
    ),
    "faint_segment": WarningKind(
        "In some fractional segments no voxel reaches one half, so they are empty. Check their "
        "MaximumFractionalValue, or threshold them yourself.",
        with_details=True,
    ),
    "structure_missed": WarningKind(
        "Some structures cover no voxel of their image: they lie outside it, or between its voxels' centres.",
        with_details=True,
    ),
    "sparse_contours": WarningKind(
        "Some ROIs skip every other slice or more, so their labels are striped. Interpolate them where they were "
        "drawn, or build the series that they were drawn on.",
        with_details=True,
    ),
    "open_contours": WarningKind(
        "Some ROIs have contours that are not closed, which enclose nothing and are left out.",
        with_details=True,
    ),
    "gantry_tilt": WarningKind(
        "Some series have a gantry tilt. It stays in their affines, so their stored voxels are sheared.",
        with_details=True,
    ),
    "padding_in_tissue": WarningKind(
        "Some CTs give as their padding a value that tissue has too. Such pixels are kept as they are."
    ),
    "forms_disagree": WarningKind("Some files' qform and sform disagree. The sform is used.", lead_in="Its"),
    "no_affine": WarningKind(
        "Some files set neither qform nor sform, so their orientation is a guess.",
        score=2,
        lead_in="Orientation guessed:",
    ),
}
