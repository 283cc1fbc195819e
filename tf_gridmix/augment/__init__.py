"""Methods, masks and targets, with the map functions, the layers and MixedModel on top."""

import keras  # noqa: F401  (must come first: see `tf_gridmix._register_layers`)
