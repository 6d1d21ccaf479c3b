"""Write the synthetic files that the guides start from, for trying them without data of your own.

    python examples/make_samples.py

pacs/ is a hospital's DICOM export, and incoming/study-17 one more study. xrays/ and clinic.csv are radiographs and
their diagnoses, and incoming/chest.png one more radiograph. No patient is behind any of them.
"""

import argparse
import csv
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydicom import Dataset, uid

WIDTH_MM, SLICES, GAP_MM = 192, 24, 3
STRUCTURE_NAMES = ("GTV", "GTV_1", "gtv primary")


def item(**elements: Any) -> Dataset:
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def save(path: Path, dataset: Dataset) -> None:
    dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[*path.parts[-3:]])
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def write_study(folder: Path, structure: str | None, random: np.random.Generator) -> None:
    """A CT in two reconstructions and a coarser PET, of a body with a round tumour. `structure` names its contours."""
    centre, radius = random.uniform((70, 80, 27), (122, 112, 42)), random.uniform(14, 20)
    study = {"PatientID": folder.name} | {
        name: uid.generate_uid(entropy_srcs=[name, folder.name])
        for name in ("StudyInstanceUID", "FrameOfReferenceUID")
    }
    ct = {"Modality": "CT", "SOPClassUID": uid.CTImageStorage, "RescaleSlope": 1}
    pet = {"Modality": "PT", "SOPClassUID": uid.PositronEmissionTomographyImageStorage, "RescaleSlope": 0.01}
    # The stored values of air, of the body and of the tumour, and the noise in the last two.
    for description, elements, side, levels, noise in (
        ("Thorax soft", ct, 64, (-1000, 30, 60), 15),
        ("Thorax lung", ct, 64, (-1000, 30, 60), 60),
        ("PET AC", pet | {"Units": "GML"}, 32, (0, 100, 800), 20),
    ):
        pixel = WIDTH_MM / side
        series = study | elements | {"SeriesDescription": description, "RescaleIntercept": 0}
        series["SeriesInstanceUID"] = uid.generate_uid(entropy_srcs=[description, folder.name])
        y, x = (np.indices((side, side)) + 0.5) * pixel
        body = np.hypot((x - 96) / 85, (y - 96) / 60) < 1
        for number, z in enumerate(range(0, SLICES * GAP_MM, GAP_MM)):
            tumour = np.hypot(np.hypot(x - centre[0], y - centre[1]), z - centre[2]) < radius
            values = np.take(levels, body.astype(int) + tumour) + body * random.normal(0, noise, body.shape)
            image = item(**series, PixelSpacing=[pixel, pixel], SliceThickness=GAP_MM)
            image.ImagePositionPatient = [pixel / 2, pixel / 2, z]
            image.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
            image.set_pixel_data(values.astype(np.int16), "MONOCHROME2", 16)
            save(folder / description / f"{number}.dcm", image)
    if structure:
        plan = item(**study, Modality="RTSTRUCT", SOPClassUID=uid.RTStructureSetStorage)
        plan.SeriesInstanceUID = uid.generate_uid(entropy_srcs=["contours", folder.name])
        space = study["FrameOfReferenceUID"]
        plan.ReferencedFrameOfReferenceSequence = [item(FrameOfReferenceUID=space)]
        plan.StructureSetROISequence = [
            item(ROINumber=1, ROIName=structure, ReferencedFrameOfReferenceUID=space)
        ]
        plan.ROIContourSequence = [item(ReferencedROINumber=1, ContourSequence=contours(centre, radius))]
        save(folder / "contours" / "RS.dcm", plan)


def contours(centre: np.ndarray, radius: float) -> list[Dataset]:
    """A circle for each slice through a ball."""
    angles, found = np.linspace(0, 2 * np.pi, 24, endpoint=False), []
    for z in range(0, SLICES * GAP_MM, GAP_MM):
        if (squared := radius**2 - (z - centre[2]) ** 2) > 0:
            points = (*centre[:2], z) + np.sqrt(squared) * np.c_[np.cos(angles), np.sin(angles), 0 * angles]
            found.append(item(ContourGeometricType="CLOSED_PLANAR", ContourData=[*points.round(2).flat]))
    return found


def write_radiograph(path: Path, has_nodule: bool, random: np.random.Generator) -> None:
    """Two dark lungs, in a picture of its own size."""
    rows, columns = random.integers(110, 130), random.integers(90, 110)
    y, x = np.indices((rows, columns)) / np.array([rows, columns])[:, None, None]
    grey = np.where(np.hypot((abs(x - 0.5) - 0.22) / 0.16, (y - 0.5) / 0.35) < 1, 50, 130)
    if has_nodule:
        grey[np.hypot(x - random.choice([0.28, 0.72]), y - random.uniform(0.35, 0.65)) < 0.07] = 220
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((grey + random.normal(0, 6, grey.shape)).astype(np.uint8)).save(path)


def write_samples(folder: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(1, 9):
        # Nobody has contoured the last patient.
        write_study(
            folder / f"pacs/patient{number}", STRUCTURE_NAMES[number % 3] if number < 8 else None, random
        )
    write_study(folder / "incoming/study-17", None, random)

    rows = [["file", "dx", "site"]]
    for number in range(60):
        name, has_nodule = f"p{number // 2:02}_{4100 + number}.png", number // 2 % 5 == 0
        write_radiograph(folder / "xrays" / name, has_nodule, random)
        rows.append([name, "nodule" if has_nodule else "normal", "north" if number < 30 else "south"])
    with (folder / "clinic.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    write_radiograph(folder / "incoming/chest.png", True, random)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("samples"), help="default: %(default)s")
    write_samples(folder := parser.parse_args().folder)
    print(f"Wrote pacs/, xrays/, clinic.csv and incoming/ in {folder}")
