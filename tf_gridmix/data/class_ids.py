"""Converting the labels of every split to class ids, or to rows of 0 and 1."""

import numpy as np

from .source import format_names

MAX_CLASSES = 100_000


def encode_labels(labels: list[np.ndarray], names: list[str] | None) -> tuple[list[np.ndarray], list[str]]:
    """Return each split's labels as `(N,)` ids or, if multi-label, `(N, K)` rows, and the class names.

    `labels` starts with the training split. Numbers keep their values as ids, and names are sorted.
    """
    labels = [split[:, 0] if split.shape[1:] == (1,) else split for split in labels]
    matrices = [split for split in labels if split.ndim != 1]
    for matrix in matrices:
        if matrix.ndim != 2 or not np.isin(matrix, (0, 1)).all():
            raise ValueError(
                "Expected an id, a name or a row of 0 and 1 for each image. Received labels of shape "
                f"{matrix.shape} with the values {format_names(np.unique(matrix).tolist())}"
            )
    is_multi_label = any((matrix.sum(1) != 1).any() for matrix in matrices)
    if len({split.shape[1:] for split in (labels if is_multi_label else matrices)}) > 1:
        raise ValueError(f"Training and test labels differ in shape: {[split.shape for split in labels]}")
    if is_multi_label:
        return [split.astype("uint8") for split in labels], _get_class_names(names, labels[0].shape[1])
    labels = [split if split.ndim == 1 else split.argmax(1) for split in labels]
    known = np.unique(labels[0])
    is_numeric = known.dtype.kind in "buif"
    if is_numeric:
        ids = np.unique(np.concatenate(labels))
        if len(invalid_ids := ids[~((ids >= 0) & (ids % 1 == 0) & (ids.astype(float) < MAX_CLASSES))]):
            raise ValueError(
                f"Class ids must be integers from 0 to {MAX_CLASSES - 1}. Found {invalid_ids[0]}."
            )
        classes = _get_class_names(names, int(ids[-1]) + 1)
    else:
        classes = known.astype(str).tolist()

    def list_names(values: np.ndarray) -> list[object]:
        return [classes[int(value)] if is_numeric and names else value for value in values[:10].tolist()]

    if len(known) < 2:
        raise ValueError(f"Training needs at least two classes. Found: {list_names(known)}")
    if len(unseen := np.setdiff1d(labels[-1], known)):
        raise ValueError(f"These test classes have no training images: {list_names(unseen)}")
    return [
        (split if is_numeric else np.searchsorted(known, split)).astype("int32") for split in labels
    ], classes


def _get_class_names(names: list[str] | None, class_count: int) -> list[str]:
    if names and len(names) < class_count:
        raise ValueError(f"There are {len(names)} class names, but the class ids reach {class_count - 1}.")
    return names or [str(index) for index in range(class_count)]
