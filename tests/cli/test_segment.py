import importlib

import numpy as np
import pytest
from PIL import Image

import dpjax as dp
from dpjax.data.files.pictures import read_image
from dpjax.families.segmentation.superpixels import MOST_PIXELS

ROWS, COLUMNS = np.indices((40, 60))
DISC = (ROWS - 20) ** 2 + (COLUMNS - 30) ** 2 < 12**2
GREY = (60 + 130 * DISC + np.random.default_rng(0).integers(0, 8, DISC.shape)).astype(np.uint8)
FEW = "--superpixels", 100


@pytest.fixture
def picture(tmp_path):
    def picture(image, name="a.png", **options):
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
            tmp_path / name, **options
        )
        return tmp_path / name

    return picture


def colours(file):
    return dp.images.superpixels(read_image(file, MOST_PIXELS), 10).colours


def test_ways_to_save_an_image_give_the_same_colours(picture):
    turned = Image.Exif()
    turned[0x0112] = 6
    grey, expected = Image.fromarray(GREY), np.dstack([GREY / 255] * 3)
    files = [picture(grey.convert(mode), f"{mode}.png") for mode in ("L", "LA", "P", "RGB", "RGBA")]
    files += [
        picture(grey.convert("CMYK"), "cmyk.tif"),
        picture(GREY * np.uint16(257), "16.png"),
        picture(np.rint(GREY / 255 * 4095).astype(np.uint16), "12.tif"),
        picture(GREY / np.float32(255), "float.tif"),
        picture(np.rot90(GREY).copy(), "turned.png", exif=turned),
        picture(GREY, "misnamed.jpg", format="BMP"),
    ]
    for file in files:
        np.testing.assert_allclose(colours(file), expected, atol=2e-4, err_msg=file.name)
    clear = np.dstack([GREY, DISC * np.uint8(255)])
    np.testing.assert_allclose(
        colours(picture(clear))[..., 0], np.where(DISC, GREY / 255, 1), atol=1e-6
    )


def test_a_large_image_is_scaled_down_and_labelled_in_full():
    image = np.kron(GREY, np.ones((25, 25), np.uint8))
    parts = dp.images.superpixels(image, 200)
    assert parts.regions.size < 161_000
    bright = np.bincount(parts.regions.ravel(), parts.colours[..., 0].ravel() - 0.5) > 0
    assert np.mean(parts.pixels(bright) == (image > 128)) > 0.99


def test_pieces_of_one_layer_are_told_apart():
    parts = dp.images.superpixels(np.zeros((1, 6)))
    assert parts.pieces([0, 1, 1, 0, 0, 0]).tolist() == [2, 1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    "image",
    [
        np.zeros(3),
        np.zeros((2, 2, 5)),
        np.full((2, 2), np.nan),
        np.full((2, 2), 9.0),
        np.ones((2, 2), int),
    ],
)
def test_arrays_that_are_no_images_are_refused(image):
    with pytest.raises(ValueError, match="an image must"):
        dp.images.superpixels(image)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.png", "absent.png: No such file"),
        (".", "Is a directory"),
        ("a.png text.png", "text.png is not an image"),
        ("cut.png", "cut.png: it is damaged"),
        ("huge.png", "at most 67,108,864 pixels"),
        ("film.gif", "several frames"),
        ("signed.tif", "negative or missing"),
        ("a.png --plot a.png", "would overwrite an image"),
        ("a.png --labels b.png", "must end in .npy"),
        ("a.png --labels absent/a.npy", "no folder absent"),
        ("a.png --detail 0", "from 0.01 to 100"),
        ("a.png " * 17, "at most 16 images"),
    ],
)
def test_refusals_come_before_the_work(cli, picture, write, monkeypatch, arguments, message):
    monkeypatch.setattr(importlib.import_module("dpjax.cli.segment.command"), "infer", pytest.fail)
    monkeypatch.chdir((file := picture(GREY)).parent)
    write("words", "text.png")
    file.with_name("cut.png").write_bytes(file.read_bytes()[:200])
    picture(GREY, "film.gif", save_all=True, append_images=[Image.fromarray(~GREY)])
    picture(-GREY.astype(np.float32), "signed.tif")
    if "huge" in arguments:
        picture(Image.new("1", (8193, 8192)), "huge.png")
    assert message in cli.error("segment", *arguments.split())


def test_a_disc_is_found(cli, picture, tmp_path):
    outputs = "--labels", tmp_path / "a.npy", "--plot", tmp_path / "a.svg"
    (image,) = cli.json("segment", picture(GREY, "$a$.png"), *FEW, *outputs)["images"]
    labels = np.load(tmp_path / "a.npy")
    assert (labels.dtype, labels.shape) == (np.int32, (40, 60))
    assert np.mean((labels > 0) == DISC) > 0.98
    assert [each["size"] for each in image["segments"]] == np.bincount(labels.ravel()).tolist()
    assert "$a$.png" in (tmp_path / "a.svg").read_text()


@pytest.mark.long
@pytest.mark.parametrize("method", ["variational", "expectation-propagation"])
def test_flat_tiny_and_unequal_images_together(cli, picture, tmp_path, method):
    arrays = GREY, np.full((30, 70), 63, np.uint8), np.full((1, 1), 193, np.uint8), GREY[:1, :9]
    files = [picture(array, f"{index}.png") for index, array in enumerate(arrays)]
    outputs = "--labels", tmp_path / "a.npy", "--plot", tmp_path / "all.png"
    disc, flat, dot, _ = cli.json("segment", *files, *FEW, "--method", method, *outputs)["images"]
    assert flat["num_segments"] == dot["num_segments"] == 1
    assert disc["segments"][0]["category"] != disc["segments"][1]["category"]
    labels = np.load(tmp_path / "a.npy")
    assert labels.shape == (4, 40, 70)
    assert np.sum(labels >= 0, (1, 2)).tolist() == [array.size for array in arrays]


@pytest.mark.long
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (1, 3000), (50, 50)])
def test_a_flat_image_is_one_segment(cli, picture, shape):
    assert "1 segment in 1 layer" in cli.text("segment", picture(np.zeros(shape, np.uint8)))
