"""Imports PyTorch and Lightning quickly, since in a small study that costs more than training."""

import gc
import importlib
import importlib.util
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from memlab.config import user_code


def import_torch() -> None:
    """Imports PyTorch, without the garbage collections that would slow that down."""
    if "torch" not in sys.modules:
        with _without_collecting():
            importlib.import_module("torch")


def import_lightning() -> None:
    """Imports PyTorch and Lightning likewise, and only as much of torchmetrics as is needed."""
    import_torch()
    if "lightning" not in sys.modules:
        with _without_collecting(), _part_of_torchmetrics():
            importlib.import_module("lightning")


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Keeps the collector from scanning a library's objects, both as they are made and later."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
        # Frozen objects are not finalized at exit, and a user's module may hold an open file.
        if not user_code.imported_sources:
            gc.freeze()
    finally:
        if enabled:
            gc.enable()


@contextmanager
def _part_of_torchmetrics() -> Iterator[None]:
    """Loads the part of torchmetrics that Lightning needs, and the rest once anyone asks for it.

    The whole of it brings in much of SciPy and, where it is installed, transformers.
    """
    spec = None if "torchmetrics" in sys.modules else importlib.util.find_spec("torchmetrics")
    if not (spec and spec.loader):
        yield
        return
    loader = spec.loader
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    names = vars(package)

    def load_the_rest(name: str) -> Any:
        del names["__getattr__"]
        names["__path__"] = spec.submodule_search_locations
        loader.exec_module(package)
        return getattr(package, name)

    names["_logger"] = logging.getLogger(spec.name)  # its submodules take this from it
    try:
        importlib.import_module("torchmetrics.utilities")  # a cycle makes this come first
        from torchmetrics.__about__ import __version__
        from torchmetrics.collections import MetricCollection
        from torchmetrics.metric import Metric
    except ImportError:  # a version that is laid out otherwise
        loader.exec_module(package)
    else:
        names.update(__version__=__version__, Metric=Metric, MetricCollection=MetricCollection)
        names["__getattr__"] = load_the_rest
    yield
    if "__getattr__" in names:
        del names["__path__"]  # every later import from the package asks for this
