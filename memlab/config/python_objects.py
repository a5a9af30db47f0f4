"""Lets a setting name an object that exists only in this process, such as a notebook's class.

Settings are text, so `register` keeps the object and returns a reference to stand for it, such as
`<python>.SmallCNN@3f2a…`, whose last part is a hash of its content. Workers get a pickled copy
from the process that starts them. Nothing is ever read from a results folder.
"""

import functools
import io
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from memlab.config.fingerprint import Fingerprint, is_installed
from memlab.errors import SettingError

PREFIX = "<python>."
REFERENCE = re.compile(re.escape(PREFIX) + r"[^@']+@[0-9a-f]{20}")

_objects: dict[str, Any] = {}  # by reference; they are kept so that `Results.model` can build one


def register(value: Any, name: str) -> str:
    """Keeps an object, and returns the reference by which a `_target_` setting can name it.

    Args:
        value: A function, a class or a module with weights.
        name: What tables and figures call it.
    """
    if not name or set(name) & set("@.'\\"):
        raise SettingError(f"{name!r}: a name cannot be empty, or hold any of @ . ' \\")
    reference = f"{PREFIX}{name}@{Fingerprint(value).digest}"
    _objects[reference] = value
    return reference


def is_reference(target: Any) -> bool:
    """Whether a `_target_` names an object from Python, and not something to import."""
    return isinstance(target, str) and target.startswith(PREFIX)


def with_names(text: str) -> str:
    """Replaces each reference in some overrides, and any quotes around it, by its plain name."""
    return re.sub(f"'?({REFERENCE.pattern})'?", lambda match: _name(match[1]), text)


def _name(reference: str) -> str:
    """Returns the name under which an object was registered."""
    return reference.removeprefix(PREFIX).partition("@")[0]


def find(reference: str, key: str) -> Any:
    """Returns the object behind a reference. `key` is the setting to name if there is none."""
    if reference not in _objects:
        target = reference.partition("@")[0]
        raise SettingError(
            f"{key}={target}: was given from Python, and a results folder holds no code; make the "
            "same call of memlab.run in this session, which trains nothing again"
        )
    return _objects[reference]


def has_changed(reference: str) -> bool:
    """Whether a registered object, or a value that it refers to, has changed since then."""
    digest = reference.partition("@")[2]
    return reference in _objects and Fingerprint(_objects[reference]).digest != digest


def pack(overrides: Iterable[str]) -> dict[str, bytes]:
    """Pickles the objects that some overrides refer to, for `unpack` in another process.

    The user's classes and functions go with their code. A worker that imported them could get
    another version than the one that was hashed.

    Raises:
        SettingError: If an object holds something that cannot be pickled, such as an open file.
    """
    references = {reference for word in overrides for reference in REFERENCE.findall(word)}
    return {reference: _pickled(reference) for reference in references}


def unpack(packed: Mapping[str, bytes]) -> None:
    """Registers the objects that `pack` gave, unless this process has them already."""
    import pickle  # here, like cloudpickle below, so that `--help` does not wait for it

    for reference, content in packed.items():
        if reference not in _objects:
            _objects[reference] = pickle.loads(content)


def _pickled(reference: str) -> bytes:
    """Pickles one registered object, with the code of the user's modules that it needs."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            """Sends a cached function of the user's with its code too, and not by its name."""
            if isinstance(value, functools._lru_cache_wrapper):
                function = value.__wrapped__
                if not is_installed(function.__module__):
                    return functools.cache, (function,)
            return super().reducer_override(value)

    value = _objects[reference]
    content = io.BytesIO()
    with ExitStack() as afterwards:
        for module in Fingerprint(value).modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                afterwards.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            Pickler(content).dump(value)
        except Exception as error:
            reason = f"{_name(reference)} cannot be sent to a worker ({error})"
            raise SettingError(reason) from error
    return content.getvalue()
