"""Put each prediction back on its source's grid, as DIR/<case> in the format of that case's label."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", help="the dataset that the predictions were made from")
    parser.add_argument(
        "predictions",
        nargs="+",
        metavar="PREDICTION",
        help="a <case>.npy of classes [D,H,W] or probabilities [D,H,W,K], nnU-Net's <case>.nii.gz, or a folder",
    )
    parser.add_argument("--to", required=True, metavar="DIR", help="the folder to write, local or gs://")
    parser.add_argument(
        "--regions",
        type=_classes,
        metavar="2,1,3",
        help="the class that each channel paints, in turn, where it passes 0.5",
    )
    parser.add_argument(
        "--format",
        metavar="FORMAT",
        help="nifti, nrrd, mha, png, tiff, hdf5, dicom-seg or rtstruct (default: the label's own, and nifti for DICOM)",
    )
    parser.add_argument(
        "--segments",
        metavar="FILE",
        help="dcmqi's JSON: codes, colours and the algorithm's name, for dicom-seg or rtstruct",
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="also replace files that restore did not write, but never a source of the dataset",
    )


def run(arguments: argparse.Namespace) -> int:
    from voxelbeam.cli.summary import print_warnings
    from voxelbeam.transforms.restore.restorer import restore_each

    options = (arguments.regions, arguments.format, arguments.overwrite, print_warnings, arguments.segments)
    for path in restore_each(arguments.out, arguments.predictions, arguments.to, *options):
        print(path, flush=True)
    return 0


def _classes(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"give a class for each channel, as in 2,1,3, not {text!r}"
        ) from None
