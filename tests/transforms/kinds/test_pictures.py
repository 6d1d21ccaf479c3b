import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.scans import built, examples_of, shard_bytes
from voxelbeam import DataError, UsageError
from voxelbeam.transforms.kinds.pictures import draws_per_epoch

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


def decoded(out):
    pictures = {}
    for record in examples_of(out):
        pixels = tf.io.decode_image(record["bytes"][0], channels=3).numpy()
        assert pixels.shape == (*record["y"], *record["x"], 3)
        pictures[record["filename"][0].decode()] = pixels
    return pictures


def test_duplicates_follow_the_birthday_bound():
    assert [draws_per_epoch(side, side, 512) for side in (512, 1024, 2048, 4096, 8192)] == [1, 2, 4, 9, 19]


def test_real_photos_are_upright_and_alike(real_data, out):
    manifest = built(real_data / "photos", out)
    assert (manifest.kind, list(manifest.splits)) == ("images", ["train"])
    assert [shard.draws for shard in manifest.splits["train"].shards] == [3] * 6
    pictures = decoded(out)
    for number in (1, 3, 6, 8):
        landscape = pictures[f"Landscape_{number}.jpg"]
        assert landscape.shape == (1200, 1800, 3)
        # Each was compressed on its own, and has its number painted on it.
        first = pictures["Landscape_1.jpg"].astype(np.int16)
        assert np.abs(landscape - first).mean() < 6 < 30 < np.abs(landscape[:, ::-1] - first).mean()
    stored = {record["filename"][0]: record["bytes"][0] for record in examples_of(out)}
    assert stored[b"Landscape_1.jpg"] == (real_data / "photos/Landscape_1.jpg").read_bytes()


def test_every_form_is_upright_rgb(source, out):
    source.mkdir()
    rgb, grey = Image.fromarray(PIXELS), np.repeat(PIXELS[..., :1], 3, axis=-1)
    palette = rgb.quantize(16)
    deep = Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257)
    turned = Image.Exif()
    turned[0x0112] = 6
    frames = {"save_all": True, "append_images": [Image.new("RGB", rgb.size)]}
    forms = {
        "png named.jpg": (rgb, {"format": "PNG"}, PIXELS),
        "grey.png": (Image.fromarray(PIXELS[..., 0]), {}, grey),
        "palette.png": (palette, {"transparency": 0}, np.asarray(palette.convert("RGB"))),
        "alpha.png": (Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]])), {}, PIXELS),
        "deep.png": (deep, {}, grey),
        "deep.tif": (deep, {}, grey),
        "cmyk.tif": (rgb.convert("CMYK"), {}, PIXELS),
        "plain.BMP": (rgb, {}, PIXELS),
        "lossless.webp": (rgb, {"lossless": True}, PIXELS),
        "animated.gif": (palette, frames, np.asarray(palette.convert("RGB"))),
        "animated.png": (rgb, frames, PIXELS),
        **{
            f"turned.{kind}": (rgb, {"exif": turned, "lossless": True}, np.rot90(PIXELS, -1))
            for kind in ("png", "tif", "webp")
        },
    }
    for name, (picture, options, _) in forms.items():
        picture.save(source / name, **options)
    rgb.convert("CMYK").save(source / "cmyk.jpg", quality=100)
    built(source, out, image_crop=16)
    pictures = decoded(out)
    for name, (_, _, expected) in forms.items():
        assert np.array_equal(pictures[name], expected), name
    assert np.abs(pictures["cmyk.jpg"] - PIXELS.astype(int)).mean() < 2


def test_a_list_gives_duplicates_and_the_picture_its_size(source, tmp_path, out):
    (source / "in").mkdir(parents=True)
    for name in ("a, b.png", "c.png"):
        Image.fromarray(PIXELS).save(source / "in" / name)
    (source / "list.csv").write_text('"in/a, b.png",1,1,7\r\nin\\c.png,20,30,\r\n', "utf-8-sig")
    built(source / "list.csv", out, image_crop=4)
    stored = {r["filename"][0]: (*r["y"], *r["x"], *r["duplicates"]) for r in examples_of(out)}
    assert stored == {b"in/a, b.png": (20, 30, 7), b"in/c.png": (20, 30, draws_per_epoch(20, 30, 4))}
    built(source, tmp_path / "high", image_crop=4)
    built(source / "in", tmp_path / "low", image_crop=4)
    assert shard_bytes(tmp_path / "high") == shard_bytes(tmp_path / "low")

    for text, message in {"in/c.png,1,1,0": "'0' duplicates", "in/gone.png,1,1,1": "does not exist"}.items():
        (source / "list.csv").write_text(text)
        with pytest.raises(DataError, match=message):
            built(source / "list.csv", tmp_path / "other", image_crop=4)


def test_faulty_pictures_and_calls(source, out):
    source.mkdir()
    Image.fromarray(PIXELS).save(source / "small.jpg")
    (source / "cut.jpg").write_bytes((source / "small.jpg").read_bytes()[:-200])
    (source / "page.png").write_text("<html>")
    with pytest.raises(DataError, match=r"(?s)cut.jpg.*truncated.*HTML.*20 high and 30 wide.*--image-crop"):
        built(source, out)
    with pytest.raises(UsageError, match="--normalize is for volumes"):
        built(source, out, normalize="case")


def test_bits_and_pages_that_a_collection_loses_are_named(source, out):
    source.mkdir()
    colours, grey = Image.fromarray(PIXELS), Image.fromarray(PIXELS[..., 0])
    colours.save(source / "plain.png")
    grey.save(source / "one_page.tif")
    Image.fromarray(PIXELS[..., 0] * np.uint16(200)).save(source / "grey.png")
    (source / "colour.png").write_bytes(tf.io.encode_png(PIXELS * np.uint16(200)).numpy())
    colours.save(source / "stack.tif", save_all=True, append_images=[colours.rotate(180)])
    (warning,) = built(source, out, image_crop=8).warnings
    assert "--layout pairs" in warning.message
    assert dict(zip(warning.cases, warning.details, strict=True)) == {
        "colour.png": "16 bits",
        "grey.png": "16 bits",
        "stack.tif": "several pages",
    }
