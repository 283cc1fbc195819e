"""The DropBlock layer, its mask, and insertion into existing models."""

import keras  # noqa: F401  (must come first: see `tf_gridmix._register_layers`)
