"""What the augmentations and DropBlock share: array operations, random numbers and their state."""

import keras  # noqa: F401  (must come first: see `tf_gridmix._register_layers`)
