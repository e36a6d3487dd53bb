"""Imports MONAI Label in a third of the time that it takes by itself."""

import gc
import importlib
import sys

# MONAI works without these, but imports each one that is installed. Pleura's apps use none through MONAI.
_OPTIONAL_FOR_MONAI = (
    "gdown", "huggingface_hub", "ignite", "itk", "matplotlib", "mlflow", "pandas", "scipy.signal", "skimage",
    "sklearn", "tensorboard", "torchvision",
)  # fmt: skip


def preload(*, whole_monai: bool) -> None:
    """Call this once, before anything imports MONAI. A lab's own models may need the whole of it."""
    hidden = [] if whole_monai else [name for name in _OPTIONAL_FOR_MONAI if name not in sys.modules]
    # Imports make many objects that stay for good, and the collector would search them again and again.
    gc.disable()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("monai")
    finally:
        for name in hidden:
            del sys.modules[name]
    importlib.import_module("monailabel.interfaces.app")
    gc.freeze()
    gc.enable()
