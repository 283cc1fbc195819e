"""Finding image files, and reading any of them as 8-bit pixels."""

import functools
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps

HEIF_SUFFIXES = (".heic", ".heif")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".tga", ".ppm", ".pgm", ".pbm", ".pnm", *HEIF_SUFFIXES),
)
MAX_PIXELS = 150_000_000
MAX_MISSING_ROW_SHARE = 0.25  # Of a truncated JPEG
_JPEG_END_MARKER = b"\xff\xd9"


class UnreadableImageError(ValueError):
    """An image file cannot be decoded. A caller may skip the file, and must then count it."""


def is_hidden(name: str) -> bool:
    """Return whether `name` is a hidden file or directory, or an archiver's metadata."""
    return name.startswith(".") or name == "__MACOSX"


def find_files(directory: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """Return the files under `directory` with one of `suffixes`, in either case, sorted."""
    paths: list[Path] = []
    for root, subdirectories, names in os.walk(directory, followlinks=True):
        parent = Path(root)
        subdirectories[:] = [
            name for name in subdirectories if not is_hidden(name) and not _is_link_cycle(parent / name)
        ]
        paths += [parent / name for name in names if not is_hidden(name) and name.lower().endswith(suffixes)]
    return sorted(paths, key=lambda path: path.parts)


def _is_link_cycle(path: Path) -> bool:
    return path.is_symlink() and any(map(path.samefile, path.absolute().parents))


@functools.cache
def _register_heif_decoder() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image lazily. A failure inside the block is an `UnreadableImageError` that names the file.

    A slightly truncated JPEG is decoded with its missing rows grey, and `is_truncated` is true of it.
    """
    if path.suffix.lower() in HEIF_SUFFIXES:
        _register_heif_decoder()
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}x{image.height} exceeds the limit of {MAX_PIXELS:,} pixels")
            yield _decode_truncated_jpeg(path) if _is_missing_end_marker(image) else image
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(f"Cannot read the image {path}: {error}") from error


def is_truncated(image: Image.Image) -> bool:
    """Return whether `image`, from `open_image` or `read_rgb`, was decoded from a truncated JPEG."""
    return "truncated" in image.info


def _is_missing_end_marker(image: ImageFile.ImageFile) -> bool:
    """Return whether `image` is a JPEG with no end marker after its header. Some have data after it."""
    if image.format != "JPEG" or image.fp is None:
        return False
    header_size = image.fp.tell()
    image.fp.seek(-len(_JPEG_END_MARKER), os.SEEK_END)
    if image.fp.read() == _JPEG_END_MARKER:
        return False
    image.fp.seek(header_size)
    return _JPEG_END_MARKER not in image.fp.read()


def _decode_truncated_jpeg(path: Path) -> Image.Image:
    # Pillow's LOAD_TRUNCATED_IMAGES does the same, but for the whole process and without a report.
    image = Image.open(io.BytesIO(path.read_bytes() + _JPEG_END_MARKER))
    last_rows = np.asarray(image)[int((1 - MAX_MISSING_ROW_SHARE) * image.height) :]
    if np.isin(last_rows, (127, 128)).all():  # libjpeg's fill value, which is inverted in CMYK.
        raise ValueError(f"it is truncated, and at least {MAX_MISSING_ROW_SHARE:.0%} of its rows are missing")
    image.info["truncated"] = True
    return image


def to_8_bit(image: Image.Image, mode: str) -> Image.Image:
    """Return `image` in `mode`, which is "RGB" or "L". Alpha is dropped."""
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow would clip these at 255, not scale them.
        pixels, max_value = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (pixels.min() >= 0 and pixels.max() <= max_value):
            raise ValueError(f"its values are outside 0 to {max_value}; save it with 8 or 16 bits")
        image = Image.fromarray((pixels * np.float32(255 / max_value) + 0.5).astype("uint8"))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)


def read_rgb(path: Path) -> Image.Image:
    """Return the image in 8-bit RGB, with its EXIF orientation applied."""
    with open_image(path) as image:
        return to_8_bit(ImageOps.exif_transpose(image), "RGB")
