"""Write a synthetically darkened copy of a Pascal VOC set such as BCCD.

python docs/results/bccd/darken.py BCCD/ BCCD-dark/ --stops 6

Each image gets its own smooth gain, from full exposure down to `stops` stops below it, and then a sensor's
shot noise and read noise. The annotations and the split lists are copied unchanged.
"""

import argparse
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

GAIN_GRID = (3, 4)  # Rows and columns of independent exposures, which are interpolated.
GAMMA = 2.2
WHITE_ELECTRONS = 1000  # The signal of a white pixel at full exposure.
READ_NOISE_ELECTRONS = 3


def darken_image(pixels: np.ndarray, stops: float, random: np.random.Generator) -> np.ndarray:
    """Return `(H, W, 3)` 8-bit pixels as a noisy sensor would record them under an uneven, weaker light."""
    # Overshooting and clipping gives regions at both ends of the range, which interpolation would average.
    grid = Image.fromarray(random.uniform(-0.25, 1.25, GAIN_GRID).astype("float32"))
    shade = np.asarray(grid.resize(pixels.shape[1::-1], Image.Resampling.BICUBIC)).clip(0, 1)
    signal = (pixels / 255) ** GAMMA * WHITE_ELECTRONS * 2.0 ** (-stops * shade[..., None])
    electrons = random.poisson(signal) + random.normal(0, READ_NOISE_ELECTRONS, signal.shape)
    return (255 * (electrons / WHITE_ELECTRONS).clip(0, 1) ** (1 / GAMMA)).round().astype("uint8")


def darken_dataset(source: Path, destination: Path, stops: float, seed: int) -> None:
    if not (paths := sorted((source / "JPEGImages").glob("*.jpg"))):
        raise SystemExit(f"{source / 'JPEGImages'} holds no .jpg files.")
    if destination.exists():
        raise SystemExit(f"{destination} already exists. Choose a new directory.")
    (destination / "JPEGImages").mkdir(parents=True)
    for name in ("Annotations", "ImageSets"):
        shutil.copytree(source / name, destination / name, copy_function=shutil.copyfile)

    def darken_file(path: Path) -> None:
        random = np.random.default_rng((seed, zlib.crc32(path.stem.encode())))
        with Image.open(path) as image:
            pixels = darken_image(np.asarray(image.convert("RGB")), stops, random)
        # PNG, since JPEG compression would remove part of the noise.
        Image.fromarray(pixels).save(destination / "JPEGImages" / f"{path.stem}.png", compress_level=1)

    with ThreadPoolExecutor() as pool:
        list(pool.map(darken_file, paths))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("destination", type=Path)
    parser.add_argument(
        "--stops", type=float, required=True, help="the darkest regions get 2^-STOPS of the light"
    )
    parser.add_argument("--seed", type=int, default=0)
    darken_dataset(**vars(parser.parse_args()))
