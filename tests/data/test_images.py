import numpy as np
import pillow_heif
import pytest
from PIL import Image

from tf_gridmix.data.images import UnreadableImageError, find_files, is_truncated, read_rgb

PIXELS = np.random.default_rng(0).integers(0, 256, (160, 64, 3), "uint8")


@pytest.fixture
def jpeg_path(tmp_path):
    exif = Image.Exif()
    exif[0x010E] = b"\xff\xd9"  # An end marker inside the header, as an embedded thumbnail has.
    Image.fromarray(PIXELS).save(tmp_path / "image.jpg", exif=exif)
    return tmp_path / "image.jpg"


@pytest.mark.parametrize("missing_bytes", [2, 200])
def test_slightly_truncated_jpeg_is_decoded_and_flagged(jpeg_path, missing_bytes):
    expected = read_rgb(jpeg_path)
    jpeg_path.write_bytes(jpeg_path.read_bytes()[:-missing_bytes])
    actual = read_rgb(jpeg_path)
    assert is_truncated(actual) and not is_truncated(expected)
    np.testing.assert_array_equal(np.asarray(actual)[:140], np.asarray(expected)[:140])


def test_half_a_jpeg_is_unreadable(jpeg_path):
    content = jpeg_path.read_bytes()
    jpeg_path.write_bytes(content[: len(content) // 2])
    with pytest.raises(UnreadableImageError, match=r"image\.jpg: it is truncated"):
        read_rgb(jpeg_path)


def test_data_after_the_end_marker_is_not_truncation(jpeg_path):
    expected = read_rgb(jpeg_path)
    jpeg_path.write_bytes(jpeg_path.read_bytes() + b"video \xff\xda data")
    actual = read_rgb(jpeg_path)
    assert not is_truncated(actual) and actual.tobytes() == expected.tobytes()


def test_heic_is_found_and_decoded(tmp_path):
    pillow_heif.from_pillow(Image.new("RGB", (64, 48), (200, 30, 90))).save(tmp_path / "photo.HEIC")
    (path,) = find_files(tmp_path)
    np.testing.assert_allclose(np.asarray(read_rgb(path), int), np.full((48, 64, 3), (200, 30, 90)), atol=4)


def test_link_cycle_lists_each_file_once(jpeg_path, tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    assert find_files(tmp_path) == [jpeg_path]
