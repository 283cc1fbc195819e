"""Converting corners to pixels of the image as it is viewed, with its EXIF orientation applied."""

import numpy as np

STORED_FRAMES = ("truth", "predictions", "both")


def is_on_stored_pixels(role: str, stored_frame: str | None) -> bool:
    """Return whether the option `stored_frame` covers the truth, the predictions or the baseline."""
    return stored_frame in ("both", "truth" if role == "truth" else "predictions")


def to_viewed_pixels(
    corners: np.ndarray, declared: np.ndarray, size: np.ndarray, orientation: np.ndarray, is_stored: bool
) -> np.ndarray:
    """Return `(N, 4)` corners in viewed pixels, or NaN where the declared size fits neither frame.

    Args:
        corners: Left, top, right and bottom.
        declared: The width and height that `corners` refer to: 1 if they are relative, and 0 if unknown.
        size: The viewed width and height. This and `orientation` have a row for each box, or one row.
        orientation: The EXIF code.
        is_stored: Whether `corners` are on the stored pixels, wherever `declared` does not tell the frame.
    """
    is_transposed = (orientation >= 5)[:, None]
    stored_size = np.where(is_transposed, size[:, ::-1], size)
    is_relative = (declared == 1).all(1, keepdims=True)
    is_unknown = is_relative | (declared <= 0).any(1, keepdims=True)
    fits_viewed, fits_stored = (
        is_unknown | (declared == frame).all(1, keepdims=True) for frame in (size, stored_size)
    )
    on_stored = fits_stored & (is_stored | ~fits_viewed) & (orientation > 1)[:, None]
    if is_relative.any():
        corners = corners * np.tile(np.where(is_relative, np.where(on_stored, stored_size, size), 1), 2)
    if on_stored.any():
        viewed = np.where(is_transposed, corners[:, [1, 0, 3, 2]], corners)
        is_flipped = np.stack([np.isin(orientation, (2, 3, 6, 7)), np.isin(orientation, (3, 4, 7, 8))], 1)
        viewed = np.where(np.tile(is_flipped, 2), np.tile(size, 2) - viewed[:, [2, 3, 0, 1]], viewed)
        corners = np.where(on_stored, viewed, corners)
    fits = fits_viewed | fits_stored
    return corners if fits.all() else np.where(fits, corners, np.nan)
