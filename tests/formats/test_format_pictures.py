"""TIFF, PNG and JPEG, against tifffile and Pillow."""

import struct
import zlib

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches

tifffile = pytest.importorskip("tifffile")
Image = pytest.importorskip("PIL.Image")


def noise(shape, dtype="u1"):
    return np.random.default_rng(0).integers(0, 2 if dtype == "?" else 250, shape).astype(dtype)


TIFFS = {
    "plain": ((5, 20, 30), "u2", {}),
    "big-endian": ((5, 20, 30), "f4", {"byteorder": ">"}),
    "lzw": ((5, 20, 30), "u2", {"compression": "lzw", "predictor": True}),
    "tiles": ((2, 40, 50), "i4", {"compression": "zstd", "tile": (16, 16)}),
    "colours": ((2, 20, 30, 3), "u1", {"compression": "zlib"}),
    "planes": ((3, 20, 30), "u1", {"photometric": "rgb", "planarconfig": "separate"}),
    "bits": ((5, 20, 30), "?", {}),
    "imagej": ((2, 5, 2, 20, 30), "u2", {"imagej": True, "truncate": True}),
    "ome": ((2, 5, 20, 30), "u2", {"ome": True, "compression": "zlib"}),
    "no metadata": ((5, 20, 30), "u1", {"metadata": None, "compression": "packbits"}),
}


@pytest.mark.parametrize("kind", TIFFS)
def test_a_tiff_is_what_tifffile_reads(folder, kind):
    shape, dtype, options = TIFFS[kind]
    tifffile.imwrite(folder / "x.TIF", x := noise(shape, dtype), **options)
    assert_matches(folder.load("x.TIF"), x)
    for index in np.s_[1, ::-3], np.s_[::2, 3:, ..., 1:]:
        assert np.array_equal(folder.load("x.TIF", index=index), x[index])
    assert tt.info(folder("x.TIF"))["arr_0"][:2] == (shape, dtype)


@pytest.mark.parametrize("kind", TIFFS)
def test_a_truncated_tiff_is_refused(folder, kind):
    shape, dtype, options = TIFFS[kind]
    tifffile.imwrite(folder / "x.tif", noise(shape, dtype), **options)
    data = (folder / "x.tif").read_bytes()
    for share in 0.3, 0.7:
        (folder / "x.tif").write_bytes(data[: int(len(data) * share)])
        with pytest.raises(ValueError, match=r"truncated|damaged"):
            folder.load("x.tif")


def test_a_key_chooses_a_series(folder):
    with tifffile.TiffWriter(folder / "x.tif") as writer:
        writer.write(first := noise((8, 9)))
        writer.write(second := noise((5, 6), "f4"))
    assert_matches(folder.load("x.tif"), first)
    assert_matches(folder.load("x.tif", 1), second)
    assert [x.shape for x in tt.info(folder("x.tif")).values()] == [(8, 9), (5, 6)]


def test_an_ome_tiff_opens_no_other_file(folder):
    tifffile.imwrite(folder / "other.ome.tif", noise((5, 6)), ome=True)
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{z}</UUID>'
        "</TiffData>"
        for z, name in enumerate(["x.ome.tif", "other.ome.tif"])
    )
    xml = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        'UUID="urn:uuid:0"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" Type="uint8" '
        f'SizeX="6" SizeY="5" SizeZ="2" SizeC="1" SizeT="1"><Channel ID="Channel:0:0"/>{planes}'
        "</Pixels></Image></OME>"
    )
    tifffile.imwrite(folder / "x.ome.tif", own := noise((5, 6)) + 1, description=xml, metadata=None)
    assert_matches(folder.load("x.ome.tif"), own)


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        *[("x.png", (9, 7), x) for x in ("?", "u1", "u2")],
        *[("x.png", (9, 7, n), "u1") for n in (2, 3, 4)],
        *[("x.tif", (9, 7), x) for x in ("?", "i8", "f2", "c8")],
        *[("x.tiff", x, "u1") for x in [(3, 9, 7), (2, 9, 7, 3), (9, 7, 1), (2, 1, 4, 5)]],
    ],
)
def test_what_is_saved_reads_back(folder, name, shape, dtype):
    x = np.asfortranarray(noise(shape, dtype))
    tt.save(folder(name), x)
    assert_matches(folder.load(name), np.ascontiguousarray(x))
    if name == "x.png":
        with Image.open(folder / name) as picture:
            assert np.array_equal(picture, x)
    else:
        assert np.array_equal(tifffile.imread(folder / name), x)


def test_an_ome_suffix_gives_an_ome_file(folder):
    tt.save(folder("x.ome.tif"), x := noise((2, 5, 6)))
    with tifffile.TiffFile(folder / "x.ome.tif") as file:
        assert file.is_ome and np.array_equal(file.asarray(), x)


def test_a_png_takes_only_what_it_can_hold(folder):
    with pytest.raises(ValueError, match=r"Save float64 of shape \(2, 2\) as .tif"):
        tt.save(folder("x.png"), np.ones((2, 2)))
    with pytest.raises(ValueError, match="only read"):
        tt.save(folder("x.jpg"), noise((2, 2)))
    assert not folder.contents()


def test_a_palette_gives_colours(folder):
    picture = Image.fromarray(noise((9, 7, 3))).quantize(5)
    picture.save(folder / "x.png")
    assert_matches(folder.load("x.png"), np.asarray(picture.convert("RGB")))
    assert_matches(folder.load("x.png", decode=False), np.asarray(picture))


def test_a_folder_of_pictures_is_a_stack(folder):
    (folder / "frames").mkdir()
    (folder / "frames/notes.txt").write_text("no picture")
    expected = []
    for i in range(11):
        Image.fromarray(noise((16, 24, 3)) // (i + 1)).save(path := folder / f"frames/f{i}.jpg")
        with Image.open(path) as picture:
            expected.append(np.asarray(picture))
    for path in "frames", "frames/*.jpg":
        assert_matches(folder.load(path), np.stack(expected))
    assert_matches(folder.load("frames", axis=1, stack=False), np.hstack(expected))


def png(width, height, depth, colours):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colours, 0, 0, 0)
    parts = header, b"IDAT" + zlib.compress(bytes(99)), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def test_pictures_that_would_not_fit_or_would_lose_bits_are_refused(folder):
    (folder / "huge.png").write_bytes(png(50_000, 50_000, 8, 0))
    with pytest.raises(MemoryError):
        folder.load("huge.png", index=np.s_[:1, :1])
    (folder / "deep.png").write_bytes(png(2, 2, 16, 2))
    with pytest.raises(NotImplementedError, match="16-bit"):
        folder.load("deep.png")
    Image.fromarray(noise((90, 70))).save(folder / "cut.png")
    (folder / "cut.png").write_bytes((folder / "cut.png").read_bytes()[:3000])
    with pytest.raises(ValueError, match="truncated"):
        folder.load("cut.png")
