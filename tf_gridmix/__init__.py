"""Structured regularisation for Keras: GridMix, CutMix, MixUp, GridMask and DropBlock."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from .augment.callbacks import ResumeMixer
    from .augment.layers import OneOf
    from .augment.methods.cutmix import CutMix, cutmix
    from .augment.methods.gridmask import GridMask, gridmask
    from .augment.methods.gridmix import GridMix, gridmix
    from .augment.methods.mixup import MixUp, mixup
    from .augment.model import MixedModel
    from .commands.compare import compare as compare
    from .commands.detector_study import detector_study as detector_study
    from .commands.preview import preview as preview
    from .commands.sensitivity import sensitivity_report as sensitivity_report
    from .commands.tune import tune as tune
    from .data.dataset import load_data as load_data
    from .detection.sample import sample_detection_set as sample_detection_set
    from .dropblock.insert import insert_dropblock
    from .dropblock.layer import DropBlock
    from .tuning.hypermodel import HyperModel as HyperModel

__version__ = "0.2.0"

# What needs the `experiments` extra is left out, so that `import *` works on a core install.
__all__ = [
    "CutMix",
    "DropBlock",
    "GridMask",
    "GridMix",
    "MixUp",
    "MixedModel",
    "OneOf",
    "ResumeMixer",
    "cutmix",
    "gridmask",
    "gridmix",
    "insert_dropblock",
    "mixup",
]

_EXPORT_MODULES = {
    **{
        name: f".augment.methods.{layer.lower()}"
        for layer in ("CutMix", "GridMask", "GridMix", "MixUp")
        for name in (layer, layer.lower())
    },
    "OneOf": ".augment.layers",
    "ResumeMixer": ".augment.callbacks",
    "MixedModel": ".augment.model",
    "DropBlock": ".dropblock.layer",
    "insert_dropblock": ".dropblock.insert",
    "compare": ".commands.compare",
    "detector_study": ".commands.detector_study",
    "HyperModel": ".tuning.hypermodel",
    "load_data": ".data.dataset",
    "preview": ".commands.preview",
    "sample_detection_set": ".detection.sample",
    "sensitivity_report": ".commands.sensitivity",
    "tune": ".commands.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        globals()[name] = getattr(import_module(_EXPORT_MODULES[name], __name__), name)
    except ModuleNotFoundError as error:
        if name in __all__:
            raise
        raise ModuleNotFoundError(
            f"{error}. This needs the `experiments` extra. In a clone of tf_gridmix, run: "
            'pip install ".[experiments]"',
            name=error.name,
        ) from error
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORT_MODULES})


@wrapt.when_imported("keras")
def _register_layers(_keras: object) -> None:
    """Register the layers once Keras is loaded, whether before or after this package.

    Keras takes seconds to import, which `--help` and the sensitivity analysis need not pay. The
    packages imported here start with `import keras`, so this never imports a partially initialised module.
    """
    for name in __all__:
        import_module(_EXPORT_MODULES[name], __name__)
