"""What the report recommends for a significant controlled effect, and for a cause of misses."""

# The remedy for brightness follows the study in docs/detector-study.md.
FEATURE_REMEDIES = {
    "brightness": "Check the exposure: in our study, DropBlock, GridMix and brightness jitter did not help.",
    "clarity": "Try training images of that sharpness, or blur and noise as augmentation.",
    "area": "Try another input resolution, or training at several scales.",
    "aspect_ratio": "Try anchors or stretching augmentations that cover those shapes.",
    "marginalization": "Try random shifts and crops.",
    "overlap": "Try a softer non-maximum suppression.",
}
CAUSE_REMEDIES = {
    "wrong_class": "check the labels of the confused classes, and add examples that separate them.",
    "low_score": "a lower score threshold recovers the boxes, at a cost in precision.",
    "duplicate": "raise the IoU threshold of non-maximum suppression, so that close objects stay separate.",
    "low_iou": "check how tight the true boxes are, and try a higher input resolution or box loss weight.",
    "no_detection": "add training images of such objects, or raise the input resolution.",
}
