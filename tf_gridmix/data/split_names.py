"""Recognising the names of training, validation and test splits."""

import re
from collections.abc import Iterable

_PLAIN_NAMES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_OTHER_WORDS = {"train": ("trainval",), "validation": ("dev",), "test": ("eval", "evaluation", "holdout")}
_PATTERNS = {
    role: re.compile(
        rf"[xy]?({'|'.join(names + _OTHER_WORDS[role])})(set|data|dataset|split|images|imgs|labels|[xy])?"
    )
    for role, names in _PLAIN_NAMES.items()
}


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a name in snake case, camel case or any mix, without its digits."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def get_split_role(name: str) -> str | None:
    """Return `"train"`, `"validation"`, `"test"` or None for a directory, file stem, key or split name.

    `trainset`, `Training Data`, `seg_test`, `val2017` and `eval` all have a role. So has `freight_train`:
    where a name may be a class, the caller must also check the structure around it.
    """
    roles = {role for word in split_words(name) for role in _PATTERNS if _PATTERNS[role].fullmatch(word)}
    if roles == {"train", "validation"}:
        return "train"
    return roles.pop() if len(roles) == 1 else None


def assign_splits(available: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the splits to train on and those to test on. The caller reports the others as skipped.

    A validation split is the test split if there is no other, and else joins the training split. A plain
    name excludes the other names of its role: `train_augmented` is not used beside `train`.
    """
    roles = {name: get_split_role(name) for name in available}

    def select_names(role: str) -> list[str]:
        names = [name for name in roles if roles[name] == role]
        return [name for name in names if name.lower() in _PLAIN_NAMES[role]] or names

    train, validation, test = map(select_names, _PLAIN_NAMES)
    return (train + validation, test) if test else (train, validation)
