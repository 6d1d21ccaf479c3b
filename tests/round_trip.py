"""DICOM to a dataset, a batch, a SEG and an RTSTRUCT, and back, in the current folder.

test_install.py runs this where only the wheel is installed, so it uses public names alone, and no other test file.
"""

import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
from numpy.testing import assert_array_equal
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate

import voxelbeam
from voxelbeam import loaders

SHAPE, GAP = (6, 32, 40), 2
ENCODERS = {
    uid.JPEGLosslessSV1: lambda plane: imagecodecs.jpeg8_encode(plane, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda plane: imagecodecs.jpeg2k_encode(plane, reversible=True, codecformat="j2k"),
}
SYNTAXES = (uid.ExplicitVRLittleEndian, uid.RLELossless, *ENCODERS)


def command(words):
    subprocess.run([Path(sys.executable).with_name("voxelbeam"), *words.split()], check=True)


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def save(path, dataset, syntax=uid.ExplicitVRLittleEndian):
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.ensure_file_meta()
    if syntax == uid.RLELossless:
        dataset.compress(syntax, encoding_plugin="pydicom")
    elif syntax in ENCODERS:
        dataset.PixelData = encapsulate([bytes(ENCODERS[syntax](dataset.pixel_array))])
        dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def write_patient(patient, syntax, seed):
    """A CT and its RTSTRUCT. Returns the Hounsfield units and the label."""
    stored = np.random.default_rng(seed).integers(0, 3000, SHAPE, np.uint16)
    study = {"PatientID": patient, "StudyInstanceUID": uid.generate_uid()}
    study["FrameOfReferenceUID"] = uid.generate_uid()
    series = uid.generate_uid()
    for k, plane in enumerate(stored):
        image = item(**study, Modality="CT", SOPClassUID=uid.CTImageStorage, SeriesInstanceUID=series)
        image.ImagePositionPatient, image.ImageOrientationPatient = [0, 0, GAP * k], [1, 0, 0, 0, 1, 0]
        image.PixelSpacing, image.SliceThickness = [1, 1], GAP
        image.RescaleSlope, image.RescaleIntercept = 1, -1024
        image.set_pixel_data(plane, "MONOCHROME2", 16)
        save(f"export/scans/{patient}/{k}.dcm", image, syntax)

    label = np.zeros(SHAPE, np.uint8)
    plan = item(**study, Modality="RTSTRUCT", SOPClassUID=uid.RTStructureSetStorage)
    plan.StructureSetROISequence, plan.ROIContourSequence = [], []
    boxes = {"liver": (range(1, 4), 3, 12, 5 + seed, 20), "tumour": (range(3, 5), 15 + seed, 25, 22, 37)}
    for number, (name, (slices, top, bottom, left, right)) in enumerate(boxes.items(), 1):
        label[slices, top:bottom, left:right] = number
        corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)]) - 0.5
        outlines = [[value for x, y in corners.tolist() for value in (x, y, GAP * k)] for k in slices]
        contours = [item(ContourGeometricType="CLOSED_PLANAR", ContourData=points) for points in outlines]
        plan.StructureSetROISequence.append(item(ROINumber=number, ROIName=name))
        plan.ROIContourSequence.append(item(ReferencedROINumber=number, ContourSequence=contours))
    save(f"export/plans/{patient}.dcm", plan)
    return stored.astype(np.float32)[..., None] - 1024, label


def build_and_compare(out, made, records):
    command(f"build export --out {out} --records {records} --normalize none --crop none --workers 2")
    dataset = voxelbeam.open(out)
    cases = [dataset[case_id] for case_id in dataset.cases()]
    assert sorted(case.subject for case in cases) == sorted(made)
    for case in cases:
        image, label = made[case.subject]
        assert_array_equal(case.image, image, f"{case.subject} in {out}")
        assert_array_equal(case.label, label, f"{case.subject} in {out}")
    return cases


def label_in(seg):
    """As pydicom reads it, so that a mistake which our writer and reader share still shows."""
    label = np.zeros(SHAPE, np.uint8)
    for frame, groups in zip(seg.pixel_array, seg.PerFrameFunctionalGroupsSequence, strict=True):
        k = round(groups.PlanePositionSequence[0].ImagePositionPatient[2] / GAP)
        label[k][frame > 0] = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    return label


def main():
    made = {one.keyword: write_patient(one.keyword, one, seed) for seed, one in enumerate(SYNTAXES)}
    cases = build_and_compare("from-rtstruct", made, "tiles")

    images, labels = next(iter(loaders.train_input("from-rtstruct", batch_size=2, patch=SHAPE)()))
    assert len(images) == 2
    for image, label in zip(images.numpy(), labels.numpy(), strict=True):
        (source,) = (voxels for voxels, own in made.values() if np.array_equal(own, label.reshape(SHAPE)))
        assert_array_equal(image.astype(np.float32), source.astype(image.dtype).astype(np.float32))

    Path("predicted").mkdir()
    for case in cases:
        np.save(f"predicted/{case.case_id}.npy", case.label)
    command("restore from-rtstruct predicted --to export/segs --format dicom-seg")
    segs = {seg.PatientID: seg for seg in map(dcmread, Path("export/segs").glob("*.dcm"))}
    for patient, (_, label) in made.items():
        assert_array_equal(label_in(segs[patient]), label, patient)

    Path("export/plans").rename("plans")
    build_and_compare("from-seg", made, "volume")

    command("restore from-seg predicted --to export/contours --format rtstruct")
    Path("export/segs").rename("segs")
    build_and_compare("from-contours", made, "volume")


if __name__ == "__main__":
    main()
