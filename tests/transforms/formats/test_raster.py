import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image, ImageOps

from tests.transforms.formats.opening import image_of, label_of
from voxelbeam.errors import BadFile
from voxelbeam.transforms.formats import split_suffix

RANDOM = np.random.default_rng(0)
DEEP = RANDOM.integers(0, 65536, (5, 12, 14, 3)).astype(np.uint16)
RGB = (DEEP[0] >> 8).astype(np.uint8)
GREY = RGB[..., 0]
DISC = np.hypot(*(np.indices((40, 48)) - 20)) < 13
WHITE = DISC.astype(np.uint8) * 255


def with_palette(indices, colours):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.uint8(colours).tobytes())
    return picture


def classes_of(path, stated=(), **options):
    label, scan = label_of(path, **options)
    classes = scan.implied_classes(stated)
    return np.vectorize(lambda value: classes.get(value, value))(label[0].astype(int))


def test_a_picture_is_a_scan_only_where_a_layout_asks():
    assert split_suffix("a.PNG") is None
    assert split_suffix("a.PNG", pictures=True)[:2] == ("a", ".png")


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_all_bits_and_channels_are_kept(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    for pixels in (GREY, RGB, *([DEEP[0, ..., 0], DEEP[0]] if suffix != ".bmp" else [])):
        sitk.WriteImage(sitk.GetImageFromArray(pixels, isVector=pixels.ndim == 3), path)
        channels, scan = image_of(path)
        np.testing.assert_array_equal(channels[:, 0], np.moveaxis(np.atleast_3d(pixels), -1, 0), strict=True)
        assert scan.channel_names == (("red", "green", "blue") if pixels.ndim == 3 else ())
        assert (scan.grid.shape, scan.grid.affine, scan.warnings) == ((1, 12, 14), None, {})


def test_grey_and_rgb_files_mix_unless_colour_would_be_lost(tmp_path):
    path = tmp_path / "a.png"
    greys = [Image.fromarray(GREY).convert(mode) for mode in ("L", "RGB", "RGBA", "LA")]
    for picture in (*greys, with_palette(255 - GREY, np.repeat(np.arange(256)[::-1], 3))):
        picture.save(path)
        for channels in (1, 3):
            np.testing.assert_array_equal(image_of(path, channels=channels)[0][:, 0], [GREY] * channels)
    Image.fromarray(RGB).quantize(16).save(path)
    np.testing.assert_array_equal(
        np.moveaxis(image_of(path)[0][:, 0], 0, -1), Image.open(path).convert("RGB")
    )
    with pytest.raises(BadFile, match="in colour"):
        image_of(path, channels=1)


def test_alpha_is_a_channel_only_where_asked_for(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([DEEP[0], DEEP[1, ..., 0]])))
    channels, scan = image_of(tmp_path / "a.png")
    assert (len(channels), list(scan.warnings)) == (3, ["transparency"])
    np.testing.assert_array_equal(image_of(tmp_path / "a.png", channels=4)[0][3, 0], DEEP[1, ..., 0])


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_exif_turns_a_picture_upright(tmp_path, suffix):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(GREY).save(tmp_path / f"a{suffix}", exif=exif)
        channels, scan = image_of(tmp_path / f"a{suffix}")
        with (tmp_path / f"a{suffix}").open("rb") as file:
            np.testing.assert_array_equal(channels[0, 0], ImageOps.exif_transpose(Image.open(file)))
        assert (scan.grid.shape, bool(scan.warnings)) == (channels.shape[1:], orientation > 1)


MASKS = {
    "indices.png": Image.fromarray(DISC.astype(np.uint8)),
    "white.png": Image.fromarray(WHITE),
    "white.bmp": Image.fromarray(WHITE),
    "deep.png": Image.fromarray(DISC.astype(np.uint16) * 65535),
    "bits.png": Image.fromarray(DISC),
    "bits.bmp": Image.fromarray(DISC),
    "bits.tif": Image.fromarray(DISC),
    "float.tif": Image.fromarray(WHITE.astype(np.float32)),
    "rgb.png": Image.fromarray(WHITE).convert("RGB"),
    "rgba.png": Image.fromarray(WHITE).convert("RGBA"),
    "rgba.tif": Image.fromarray(WHITE).convert("RGBA"),
    "alpha.png": Image.fromarray(np.dstack([WHITE * 0] * 3 + [WHITE])),
    "palette.png": with_palette(DISC, [0, 0, 0, 128, 0, 0]),
    "palette.bmp": with_palette(DISC, [0, 0, 0, 0, 0, 128]),
    "palette.tif": with_palette(DISC, [0, 0, 0, 128, 0, 0]),
    "optimised.png": with_palette(~DISC, [255, 255, 255, 0, 0, 0]),
    "lossy.jpg": Image.fromarray(WHITE).convert("RGB"),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_binary_mask_is_class_1_however_it_was_saved(tmp_path, name):
    MASKS[name].save(tmp_path / name)
    np.testing.assert_array_equal(classes_of(tmp_path / name), DISC)
    np.testing.assert_array_equal(classes_of(tmp_path / name, stated=(0, 1)), DISC)
    assert list(label_of(tmp_path / name)[1].warnings) == ["lossy_mask"] * name.endswith("jpg")


def test_white_keeps_a_meaning_that_is_stated_and_is_not_guessed_among_classes(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(WHITE).save(path)
    np.testing.assert_array_equal(classes_of(path, stated=[255]), WHITE)
    np.testing.assert_array_equal(classes_of(path, stated=[255], ignore_label=255), WHITE)
    with pytest.raises(BadFile, match="may be a class"):
        classes_of(path, stated=(0, 1, 2))
    Image.fromarray(np.where(DISC, 127, WHITE[:, ::-1])).save(path)
    with pytest.raises(BadFile, match="--label-map 127:1,255:2, or give --ignore-label 255"):
        classes_of(path)
    Image.fromarray(WHITE).resize((90, 90)).save(path)
    with pytest.raises(BadFile, match="soft edges"):
        classes_of(path)


def test_colours_need_a_label_map_and_jpeg_cannot_hold_classes(tmp_path):
    colours = np.uint8([[0, 0, 0], [0, 0, 255], [255, 255, 255], [10, 200, 3]])
    indices = DISC + 2 * DISC[:, ::-1]
    Image.fromarray(colours[indices]).save(tmp_path / "a.png")
    with pytest.raises(BadFile, match="--label-map 255:1,1000000255:2,1010200003:3"):
        classes_of(tmp_path / "a.png")
    values = np.array([0, 1000000255, 255, 1010200003])
    np.testing.assert_array_equal(classes_of(tmp_path / "a.png", values.tolist()), values[indices])
    for pixels in (colours[indices], np.uint8(indices), np.uint8(indices * 85)):
        Image.fromarray(pixels).save(tmp_path / "a.jpg")
        with pytest.raises(BadFile, match="again as PNG"):
            label_of(tmp_path / "a.jpg")


def page_by_page(path, stack):
    with tifffile.TiffWriter(path) as writer:
        for page in stack:
            writer.write(page)


def by_pillow(path, stack):
    first, *rest = map(Image.fromarray, stack)
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")


@pytest.mark.parametrize(
    "write",
    [
        page_by_page,
        by_pillow,
        lambda path, stack: sitk.WriteImage(sitk.GetImageFromArray(stack), path),
        lambda path, stack: tifffile.imwrite(path, stack, bigtiff=True, byteorder=">", tile=(16, 16)),
        lambda path, stack: tifffile.imwrite(
            path, stack, imagej=True, truncate=True, metadata={"axes": "ZYX"}
        ),
        lambda path, stack: tifffile.imwrite(
            path, 65535 - stack, photometric="miniswhite", compression="zstd"
        ),
    ],
)
def test_a_tiff_stack_is_a_volume(tmp_path, write):
    write(tmp_path / "a.tif", DEEP[..., 0])
    np.testing.assert_array_equal(image_of(tmp_path / "a.tif")[0], DEEP[None, ..., 0], strict=True)


@pytest.mark.parametrize(("axes", "kind"), [("ZCYX", "imagej"), ("CZYX", "ome"), ("ZYXS", "shaped")])
def test_a_stack_with_channels(tmp_path, axes, kind):
    stored = DEEP.transpose(["ZYXC".index(axis) for axis in axes.replace("S", "C")])
    colours = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric=colours, metadata={"axes": axes}, **{kind: True})
    np.testing.assert_array_equal(image_of(tmp_path / "a.tif")[0], np.moveaxis(DEEP, -1, 0))


@pytest.mark.parametrize("write", [by_pillow, page_by_page, tifffile.imwrite])
def test_a_truncated_stack_is_never_read_as_a_shorter_one(tmp_path, write, capfd):
    write(tmp_path / "a.tif", DEEP[..., 0])
    whole = (tmp_path / "a.tif").read_bytes()
    for size in range(0, len(whole), 41):
        (tmp_path / "a.tif").write_bytes(whole[:size])
        try:
            np.testing.assert_array_equal(image_of(tmp_path / "a.tif")[0][0], DEEP[..., 0])
        except BadFile:
            continue
        assert size > len(whole) / 2
    assert not capfd.readouterr().err


@pytest.mark.parametrize("form", [{}, {"bigtiff": True}, {"byteorder": ">"}])
@pytest.mark.parametrize(("pages", "back_to"), [(1, 0), (3, 1), (120, 110)])
def test_pages_that_lead_round_in_a_loop_are_refused(tmp_path, form, pages, back_to):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.stack([GREY] * pages), photometric="minisblack", metadata=None, **form)
    assert image_of(path)[0].shape == (1, pages, *GREY.shape)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages.next_page_offset)
        file.write(struct.pack(tiff.tiff.offsetformat, tiff.pages[back_to].offset))
    with pytest.raises(BadFile, match="in a loop"):
        image_of(path)


def test_faults(tmp_path):
    png, tif = tmp_path / "a.png", tmp_path / "a.tif"
    Image.fromarray(GREY).save(png)
    whole = png.read_bytes()
    huge = b"IHDR" + struct.pack(">II", 16000, 16000) + whole[24:29]
    damaged = {
        "more than a file of": whole[:12] + huge + struct.pack(">I", zlib.crc32(huge)) + whole[33:],
        "checksum": whole[:-14] + b"??" + whole[-12:],
        "(?i)truncated": whole[:100],
        "not a PNG": b"GIF89a",
    }
    for words, data in damaged.items():
        png.write_bytes(data)
        with pytest.raises(BadFile, match=words):
            image_of(png)
    tifffile.imwrite(tif, np.zeros((2, 5, 6, 7), np.uint8), imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(BadFile, match="series of stacks"):
        image_of(tif)
    page_by_page(tif, [GREY, GREY[:5]])
    with pytest.raises(BadFile, match="2 images"):
        image_of(tif)
    tifffile.imwrite(tif, GREY)
    with tifffile.TiffFile(tif, mode="r+") as tiff:
        tiff.pages[0].tags["ImageWidth"].overwrite(1 << 30)
        tiff.pages[0].tags["ImageDescription"].overwrite("")
    with pytest.raises(BadFile, match="more than a file of"):
        image_of(tif)


def test_an_odd_tag_does_no_harm_though_tifffile_warns_of_it(tmp_path, caplog):
    tifffile.imwrite(tmp_path / "a.tif", GREY, software=b"\x81\x8d")
    tifffile.imread(tmp_path / "a.tif")
    assert "invalid ASCII" in caplog.text
    np.testing.assert_array_equal(image_of(tmp_path / "a.tif")[0][0, 0], GREY)


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_a_palette_gives_red_green_and_blue_in_whatever_order_it_stores_them(tmp_path, suffix):
    colours = np.uint8([[1, 2, 3], [40, 50, 60]])
    with_palette(DISC, colours).save(tmp_path / f"a{suffix}")
    channels = image_of(tmp_path / f"a{suffix}")[0]
    np.testing.assert_array_equal(np.moveaxis(channels[:, 0], 0, -1), colours[DISC.astype(int)])


def test_a_palette_that_is_not_of_three_colours(tmp_path):
    MASKS["palette.tif"].save(tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[0].tags["ColorMap"].overwrite(np.zeros(256, np.uint16).tolist())
    with pytest.raises(BadFile, match="damaged"):
        image_of(tmp_path / "a.tif")


def test_another_file_that_ome_names_is_not_followed(tmp_path):
    tifffile.imwrite(tmp_path / "other.ome.tif", GREY, ome=True, metadata={"UUID": "urn:uuid:2"})
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{z + 1}</UUID></TiffData>'
        for z, name in enumerate(["a.tif", "other.ome.tif"])
    )
    sizes = 'SizeX="14" SizeY="12" SizeZ="2" SizeC="1" SizeT="1" DimensionOrder="XYZCT" Type="uint8"'
    xml = (
        f'<?xml version="1.0"?><OME UUID="urn:uuid:1"><Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
    )
    tifffile.imwrite(tmp_path / "a.tif", GREY, description=xml, metadata=None)
    assert tifffile.imread(tmp_path / "a.tif").shape == (2, 12, 14)
    with pytest.raises(BadFile, match="other files"):
        image_of(tmp_path / "a.tif")
