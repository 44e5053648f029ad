"""`derain run` on still images: pixels, formats and metadata."""

import os
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from file_support import make_scene, read_files
from PIL import Image, ImageOps, PngImagePlugin
from toy_models import compute_toy_output

from derain_ros import DerainError
from derain_ros.imaging.io import ImageFile, find_images, read_image, read_rgb, write_image, write_rgb


@pytest.mark.parametrize(
    "name", ["a.png", "雨 é.PNG", "a.BMP", "a.tif", "a.webp", "a.ppm", "-a #1 %d.b.Tiff"]
)
def test_run_lossless_image_gives_model_output_under_same_name(tmp_path, derain, name):
    write_rgb(tmp_path / name, make_scene())
    summary = derain(tmp_path / name, "-o", tmp_path / "out")
    assert (summary["files"], summary["frames"], summary["wet_frames"]) == (1, 1, 1)
    assert list(read_files(tmp_path / "out")) == [name]
    assert np.array_equal(np.asarray(Image.open(tmp_path / "out" / name)), compute_toy_output(make_scene()))


def test_run_image_accepts_name_that_is_not_utf8(tmp_path, derain):
    name = os.fsdecode(b"caf\xe9.png")
    write_rgb(tmp_path / "in" / name, make_scene())
    derain(tmp_path / "in", "-o", tmp_path / "out")
    assert np.array_equal(read_rgb(tmp_path / "out" / name), compute_toy_output(make_scene()))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffixes", [(".jpg", ".jpg"), (".jpg", ".bmp"), (".png", ".png"), (".tif", ".tif")])
def test_run_image_keeps_displayed_orientation(tmp_path, derain, orientation, suffixes):
    source, target = tmp_path / f"in{suffixes[0]}", tmp_path / f"out{suffixes[1]}"
    stored = Image.fromarray(make_scene())
    stored.getexif()[0x0112] = orientation
    upright = np.asarray(ImageOps.exif_transpose(stored))
    stored.save(source, exif=stored.getexif(), **({"quality": 98} if source.suffix == ".jpg" else {}))
    derain(source, "-o", target)
    with target.open("rb") as file:
        displayed = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    assert np.abs(displayed.astype(int) - compute_toy_output(upright)).mean() < 2
    assert np.abs(read_rgb(source).astype(int) - upright).mean() < 2


def test_run_jpeg_keeps_exif_and_icc_profile(tmp_path, derain):
    exif = Image.Exif()
    exif[0x0110] = "front camera"
    Image.fromarray(make_scene()).save(tmp_path / "a.jpg", exif=exif, icc_profile=b"profile")
    derain(tmp_path / "a.jpg", "-o", tmp_path / "b.jpg")
    with Image.open(tmp_path / "b.jpg") as image:
        assert (image.getexif()[0x0110], image.info["icc_profile"]) == ("front camera", b"profile")


@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("RGBA", "tif"), ("LA", "png"), ("L", "pgm")])
def test_run_image_keeps_gray_and_alpha(tmp_path, derain, mode, suffix):
    alpha = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)
    before = Image.fromarray(np.dstack([make_scene(), alpha])).convert(mode)
    before.save(tmp_path / f"a.{suffix}")
    derain(tmp_path / f"a.{suffix}", "-o", tmp_path / f"b.{suffix}")
    after = Image.open(tmp_path / f"b.{suffix}")
    assert after.mode == mode
    assert np.array_equal(after.convert("RGB"), compute_toy_output(np.asarray(before.convert("RGB"))))
    assert "A" not in mode or np.array_equal(after.getchannel("A"), alpha)


@pytest.mark.parametrize("mode", ["P", "1", "CMYK"])
def test_read_rgb_converts_other_modes(tmp_path, mode):
    image = Image.fromarray(make_scene()).convert(mode)
    image.save(tmp_path / "a.tif")
    assert np.array_equal(read_rgb(tmp_path / "a.tif"), image.convert("RGB"))


@pytest.mark.parametrize(
    ("suffix", "channels"),
    [
        ("png", 0),
        ("png", [2, 1, 0]),
        ("png", [2, 1, 0, 1]),
        ("tif", [2, 1, 0]),
        ("ppm", [2, 1, 0]),
        ("pgm", 0),
    ],
)
def test_run_image_keeps_16_bits(tmp_path, derain, suffix, channels):
    samples = make_scene().astype(np.uint16) * 257 + 3
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), samples[..., channels])
    derain(tmp_path / f"a.{suffix}", "-o", tmp_path / f"b.{suffix}")
    expected = (compute_toy_output(make_scene()).astype(np.uint16) * 257 + 3)[..., channels]
    if expected.shape[-1] == 4:
        expected[..., 3] = samples[..., 1]
    assert np.array_equal(cv2.imread(str(tmp_path / f"b.{suffix}"), cv2.IMREAD_UNCHANGED), expected)


def test_run_dry_jpeg_is_copied_byte_for_byte(tmp_path, derain):
    write_rgb(tmp_path / "a.jpg", make_scene(wet=False))
    assert derain(tmp_path / "a.jpg", "-o", tmp_path / "b.JPEG")["wet_frames"] == 0
    assert (tmp_path / "a.jpg").read_bytes() == (tmp_path / "b.JPEG").read_bytes()


def test_run_compare_shows_before_after_and_mask(tmp_path, derain):
    write_rgb(tmp_path / "a.png", make_scene())
    derain(tmp_path / "a.png", "-o", tmp_path / "b.png", "--compare")
    before, after, mask = np.hsplit(read_rgb(tmp_path / "b.png"), 3)
    assert np.array_equal(before, make_scene())
    assert np.array_equal(after, compute_toy_output(make_scene()))
    assert np.array_equal(mask > 0, after != before)


def test_run_image_rejects_format_without_alpha(tmp_path, derain):
    Image.fromarray(make_scene()).convert("RGBA").save(tmp_path / "a.png")
    derain(tmp_path / "a.png", "-o", tmp_path / "b.jpg", status=1)
    assert "cannot hold alpha" in derain.stderr
    assert list(read_files(tmp_path)) == ["a.png"]


def set_declared_size(path, side):
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "corrupt", "cause"),
    [
        ("a.jpg", lambda path: path.write_bytes(path.read_bytes()[:-200]), "truncated"),
        ("a.png", lambda path: path.write_bytes(b""), "not an image"),
        ("a.pgm", lambda path: path.write_bytes(b"P5 4 4 4095 " + bytes(9)), "truncated"),
        ("a.tif", lambda path: tifffile.imwrite(path, np.zeros((4, 4), np.int16)), "unsigned integers"),
        ("a.png", lambda path: path.unlink(), "No such file"),
        ("a.png", lambda path: set_declared_size(path, 9000), "limit"),
        ("a.png", lambda path: set_declared_size(path, 90000), "limit"),
        ("a.tif", lambda path: Image.new("F", (4, 4)).save(path), "unsigned integers"),
        (
            "a.tif",
            lambda path: (page := Image.new("L", (4, 4))).save(path, save_all=True, append_images=[page]),
            "2 frames",
        ),
    ],
)
def test_read_rgb_names_file_and_cause(tmp_path, name, corrupt, cause):
    write_rgb(tmp_path / name, make_scene())
    corrupt(tmp_path / name)
    with pytest.raises(DerainError, match=f"{name}.*{cause}"):
        read_rgb(tmp_path / name)


def test_find_pictures_ignores_other_and_hidden_files(tmp_path):
    for name in ("b.JPG", "a/c.png", "._b.JPG", ".cache/d.png", "__MACOSX/e.png", "Thumbs.db", "f.png/g.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / "a/c.png", tmp_path / "b.JPG"]


@pytest.mark.parametrize("max_value", [1000, 1023, 4095])
@pytest.mark.parametrize(("magic", "channels"), [(b"P5", 0), (b"P6", [0, 1, 2]), (b"P2", 0)])
def test_run_pnm_keeps_maxval_and_comments(tmp_path, derain, magic, channels, max_value):
    samples = np.rint(make_scene() * (max_value / 255)).astype(">u2")[..., channels]
    body = " ".join(map(str, samples.ravel())).encode() if magic == b"P2" else samples.tobytes()
    header = b"\n# exposure 12\n64 48\n%d\n" % max_value
    (tmp_path / "a.pnm").write_bytes(magic + header + body)
    derain(tmp_path / "a.pnm", "-o", tmp_path / "b.pnm")
    content = (tmp_path / "b.pnm").read_bytes()[2:]
    assert content.startswith(header)
    expected = samples.astype(float)
    expected[:24, :32] += 10 * max_value / 255
    output = np.frombuffer(content[len(header) :], ">u2").reshape(samples.shape)
    assert np.abs(output - expected).max() < 1.5 and np.array_equal(output[24:], samples[24:])

    derain(tmp_path / "a.pnm", "-o", tmp_path / "b.png")
    assert np.abs(read_image(tmp_path / "b.png").pixels / 65535 - expected / max_value).max() < 0.002


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("channels", [[0, 1, 2], [0, 1, 2, 1]])
def test_run_planar_16_bit_tiff(tmp_path, derain, channels, compression, byteorder):
    samples = (make_scene().astype(np.uint16) * 257 + 3)[..., channels]
    options = {"photometric": "rgb", "planarconfig": "separate", "rowsperstrip": 7}
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.moveaxis(samples, 2, 0),
        compression=compression,
        byteorder=byteorder,
        **options,
    )
    derain(tmp_path / "a.tif", "-o", tmp_path / "b.tif")
    samples[:24, :32, :3] += 10 * 257
    assert np.array_equal(tifffile.imread(tmp_path / "b.tif"), samples)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_run_white_is_zero_tiff(tmp_path, derain, dtype):
    scale = np.iinfo(dtype).max // 255
    tifffile.imwrite(
        tmp_path / "a.tif", ~(make_scene()[..., 0].astype(dtype) * scale), photometric="miniswhite"
    )
    derain(tmp_path / "a.tif", "-o", tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert file.pages[0].photometric == tifffile.PHOTOMETRIC.MINISBLACK
        assert np.array_equal(file.asarray(), compute_toy_output(make_scene())[..., 0].astype(dtype) * scale)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_read_rgb_applies_orientation_of_16_bit_tiff(tmp_path, planarconfig, orientation):
    tags = [(274, "H", 1, orientation)]
    tifffile.imwrite(tmp_path / "8.tif", make_scene(), extratags=tags)
    samples = np.moveaxis(make_scene().astype(np.uint16) * 257, 2, 0 if planarconfig == "separate" else 2)
    tifffile.imwrite(
        tmp_path / "16.tif", samples, photometric="rgb", planarconfig=planarconfig, extratags=tags
    )
    assert np.array_equal(read_rgb(tmp_path / "16.tif"), read_rgb(tmp_path / "8.tif"))


XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/">vehicle é</x:xmpmeta>'.encode()


def write_annotated_image(path, dtype=np.uint8):
    """With EXIF, GPS, XMP, an ICC profile and text."""
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif.update({0x0110: "front camera", 0x8825: {1: "N", 2: (10.0, 20.0, 30.0)}, 0x8769: {0x8827: 400}})
    text.add_text("comment", "route 7")
    text.add_itxt("XML:com.adobe.xmp", XMP)
    if path.suffix == ".tif":
        exif.update({700: XMP, 270: "route 7"})
    image = Image.fromarray(make_scene() if dtype == np.uint8 else make_scene()[..., 0].astype(dtype) * 257)
    image.save(path, exif=exif.tobytes(), icc_profile=b"profile", xmp=XMP, pnginfo=text, comment="route 7")
    return path


@pytest.mark.parametrize(
    ("name", "output_name", "dtype"),
    [
        *(
            (f"a.{source}", f"b.{target}", np.uint8)
            for source in ("jpg", "png", "tif", "webp")
            for target in ("jpg", "png", "tif", "webp")
        ),
        *(
            (f"a.{source}", f"b.{target}", np.uint16)
            for source in ("png", "tif")
            for target in ("png", "tif")
        ),
    ],
)
def test_run_wet_image_keeps_metadata(tmp_path, derain, name, output_name, dtype):
    source, target = write_annotated_image(tmp_path / name, dtype), tmp_path / output_name
    assert derain(source, "-o", target)["wet_frames"] == 1
    with Image.open(target) as image:
        exif = image.getexif()
        assert (exif[0x0110], exif.get_ifd(0x8825)[2], exif.get_ifd(0x8769)[0x8827]) == (
            "front camera",
            (10, 20, 30),
            400,
        )
        assert (image.info["icc_profile"], image.info["xmp"]) == (b"profile", XMP)
    if b"route 7" in source.read_bytes():
        assert (b"route 7" in target.read_bytes()) != ("cannot hold it: text" in derain.stderr)
    assert read_image(target).pixels.dtype == dtype


def test_run_image_names_metadata_that_the_output_cannot_hold(tmp_path, derain):
    derain(write_annotated_image(tmp_path / "a.png"), "-o", tmp_path / "b.bmp")
    assert "EXIF, ICC profile, XMP, text" in derain.stderr


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_run_tiff_keeps_geotiff_and_private_tags(tmp_path, derain, dtype):
    tags = [
        (33550, "d", 3, (0.5, 0.5, 0.0)),
        (33922, "d", 6, (0, 0, 0, 500000.25, 4649776.5, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 1024, 0, 1, 1)),
        (34737, "s", 0, b"WGS 84 \xc3\xa9|"),
        (65000, "i", 2, (-5, 7)),
    ]
    samples = make_scene().astype(dtype) * (np.iinfo(dtype).max // 255)
    tifffile.imwrite(
        tmp_path / "a.tif", samples, extratags=tags, byteorder=">", tile=(16, 16), compression="zlib"
    )
    assert derain(tmp_path / "a.tif", "-o", tmp_path / "b.tif")["wet_frames"] == 1
    with tifffile.TiffFile(tmp_path / "a.tif") as before, tifffile.TiffFile(tmp_path / "b.tif") as after:
        for code, *_ in tags:
            old, new = before.pages[0].tags[code], after.pages[0].tags[code]
            assert (new.dtype, new.value) == (old.dtype, old.value)


def test_run_png_keeps_private_chunks_and_drops_stale_palette(tmp_path, derain):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"caLb", b"fx=500")
    chunks.add(b"gAMA", struct.pack(">I", 100000))
    Image.fromarray(make_scene()).quantize().save(tmp_path / "a.png", pnginfo=chunks, transparency=3)
    derain(tmp_path / "a.png", "-o", tmp_path / "b.png")
    with Image.open(tmp_path / "b.png") as image:
        assert (image.mode, image.info["gamma"], image.private_chunks) == ("RGBA", 1, [(b"caLb", b"fx=500")])
    assert b"tRNS" not in (tmp_path / "b.png").read_bytes()


@pytest.mark.parametrize("progressive", [False, True])
def test_run_jpeg_keeps_vendor_segment_second_image_and_trailer(tmp_path, derain, progressive):
    preview = Image.fromarray(make_scene(16, 16, wet=False))
    segment = b"\xff\xe5\x00\x0avendor\xff\xd9"
    options = {"save_all": True, "append_images": [preview], "progressive": progressive}
    Image.fromarray(make_scene()).save(tmp_path / "a.jpg", "MPO", **options)
    content = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(content[:2] + segment + content[2:] + b"trailer")
    assert derain(tmp_path / "a.jpg", "-o", tmp_path / "b.jpg")["wet_frames"] == 1
    content = (tmp_path / "b.jpg").read_bytes()
    assert segment in content and content.endswith(b"trailer")
    derain(tmp_path / "a.jpg", "-o", tmp_path / "b.png")
    assert "cannot hold it: vendor data" in derain.stderr
    with Image.open(tmp_path / "a.jpg") as before, Image.open(tmp_path / "b.jpg") as after:
        assert np.mean(np.array(after, int)[:20, :28] - np.array(before)[:20, :28]) == pytest.approx(
            10, abs=1
        )
        before.seek(1), after.seek(1)
        assert np.array_equal(after, before)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_write_image_round_trips_random_pixels(tmp_path, suffix):
    rng = np.random.default_rng(0)
    for dtype in (np.uint8, np.uint16):
        for channels in ((), (2,), (3,), (4,)):
            if (suffix, dtype, channels) == (".tif", np.uint16, (2,)):  # Pillow cannot open it
                continue
            pixels = rng.integers(0, np.iinfo(dtype).max, (*rng.integers(1, 20, 2), *channels), dtype)
            write_image(tmp_path / f"a{suffix}", ImageFile(pixels))
            assert np.array_equal(read_image(tmp_path / f"a{suffix}").pixels, pixels)


def test_run_image_applies_stream_settings(tmp_path, derain):
    def run(*options):
        derain(tmp_path / "a.png", "-o", tmp_path / "b.png", "--overwrite", *options)
        return read_image(tmp_path / "b.png").pixels.astype(int) - samples

    samples = make_scene().astype(np.uint16) * 4  # 10 bits
    write_image(tmp_path / "a.png", ImageFile(samples))
    write_rgb(tmp_path / "mask.png", np.repeat([[255, 0]], 32, axis=1).repeat(48, axis=0).astype(np.uint8))
    assert (run()[0, 0, 0], run()[-1, -1, 0]) == (40, 0)
    assert run("--bit-depth", 12)[-1, -1, 0] == 161  # all of it is now dark, which the toy model takes as wet
    assert not run("--mode", "monitor").any()
    assert not run("--ignore-mask-path", tmp_path / "mask.png").any()
