"""Image decoding, classification data sets and box annotations. Nothing here imports Keras."""
