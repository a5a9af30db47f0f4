"""Hashes a Python object by its content, so that editing a notebook's model renames its trials.

Neither source text nor a pickle would do. A notebook's class has no file, and a pickle holds a
class's name but not its code, and differs with the identities of equal objects.
"""

import dis
import functools
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

VERSIONED = ("memlab", "torch")  # a trial records their versions, so their source is not hashed
SCALARS = (type(None), type(Ellipsis), bool, int, float, complex, str)
IS_HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time


class Fingerprint:
    """A hash of an object and of everything that it refers to.

    A function counts with its bytecode, its defaults, the values that it closes over and the
    globals that it reads. A class counts with its bases and attributes, and any other object with
    its state. Comments, line numbers and addresses do not count. Code from an installed package
    counts with its name and the file that defines it.

    Attributes:
        modules: The user's own modules whose code was hashed.
    """

    def __init__(self, value: Any) -> None:
        self.modules: set[ModuleType] = set()
        self._hash = hashlib.sha256()
        # Each visited object's number. Holding the object keeps its id from being used again.
        self._visited: dict[int, tuple[int, Any]] = {}
        self._add(value)

    @property
    def digest(self) -> str:
        """The hash, as 20 hexadecimal digits."""
        return self._hash.hexdigest()[:20]

    def _add(self, value: Any) -> None:
        """Adds any value to the hash. One that was visited before is added as its number."""
        kind = type(value)
        if kind in SCALARS:
            self._add_bytes(repr(value).encode())
        elif kind in (bytes, bytearray):
            self._add_bytes(value)
        elif kind is tuple:  # whether two equal tuples are one object is an accident
            self._add_all("tuple", *value)
        elif kind in (set, frozenset):  # their order differs from process to process
            self._add_all("set", *sorted(Fingerprint(item).digest for item in value))
        elif id(value) in self._visited:
            self._add_all("visited", self._visited[id(value)][0])
        else:
            self._visited[id(value)] = len(self._visited), value
            self._add_content(value)

    def _add_bytes(self, content: Any) -> None:
        """Adds a buffer after its length, so that two buffers never hash like their join."""
        self._hash.update(f"{len(content)}:".encode())
        self._hash.update(content)

    def _add_all(self, label: str, *parts: Any) -> None:
        """Adds some values, after a label that says what they are the parts of."""
        self._add_bytes(f"{label} of {len(parts)}".encode())
        for part in parts:
            self._add(part)

    def _add_content(self, value: Any) -> None:
        """Adds what an object holds, on the first visit to it."""
        torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        if type(value) is list:
            self._add_all("list", *value)
        elif type(value) in (dict, MappingProxyType):
            self._add_all("dict", *value.items())
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, ModuleType):
            self._add_module(value.__name__, value)
        elif isinstance(value, CellType):
            with suppress(ValueError):  # its variable has no value yet
                self._add(value.cell_contents)
        elif isinstance(value, staticmethod | classmethod):
            self._add_all(type(value).__name__, value.__func__)
        elif isinstance(value, property):
            self._add_all("property", value.fget, value.fset)
        elif torch and isinstance(value, torch.Tensor):
            self._add_tensor(value)
        elif numpy and isinstance(value, numpy.ndarray) and not value.dtype.hasobject:
            self._add_all("array", str(value.dtype), value.shape)
            self._add_bytes(numpy.ascontiguousarray(value).reshape(-1).view("uint8").data)
        else:
            self._add_instance(value)

    def _add_function(self, function: FunctionType) -> None:
        """Adds a function's code, and each value that the code can reach."""
        module = function.__globals__.get("__name__", "__main__")
        self._add(function.__closure__)  # a library's decorator holds the user's function here
        if is_installed(module):
            self._add_all("installed", module, function.__code__.co_qualname, _file_hash(module))
            return
        self._note_module(module)
        self._add_all("function", function.__defaults__, function.__kwdefaults__, vars(function))
        for code in _with_nested(function.__code__):
            constants = [value for value in code.co_consts if not isinstance(value, CodeType)]
            arguments = code.co_argcount, code.co_kwonlyargcount, code.co_varnames
            self._add_all(
                "code", code.co_code, code.co_exceptiontable, code.co_names, arguments, *constants
            )
            self._add_all("reads", *_globals_read(code, function.__globals__))

    def _add_class(self, cls: type) -> None:
        """Adds a class's bases, methods and attributes, but not what Python caches on it."""
        if _is_installed_class(cls):
            self._add_all("installed", cls.__module__, cls.__qualname__, _file_hash(cls.__module__))
            return
        self._note_module(cls.__module__)
        members = [
            (name, member)
            for name, member in vars(cls).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        ]
        self._add_all("class", cls.__name__, cls.__bases__, *members)

    def _add_module(self, name: str, module: ModuleType) -> None:
        """Adds all that a module of the user's defines, or an installed module's name and file."""
        if is_installed(name):
            self._add_all("installed", name, _file_hash(name))
            return
        self._note_module(name)
        members = [(key, value) for key, value in vars(module).items() if not key.startswith("__")]
        self._add_all("module", *members)

    def _add_tensor(self, tensor: Any) -> None:
        """Adds a tensor's values and whether it is trained, but not its device or gradient."""
        import torch

        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            self._add("a tensor without values")
            return
        self._add_all("tensor", str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad)
        values = tensor.detach().cpu().to_dense().contiguous()
        self._add_bytes(values.view(-1).view(torch.uint8).numpy().data)

    def _add_instance(self, value: Any) -> None:
        """Adds the parts from which pickle would rebuild an object, or else its attributes."""
        try:
            parts = value.__reduce_ex__(4)
        except Exception:  # such as a lock, an open file or a parametrized module
            self._add_all("unpicklable", type(value), getattr(value, "__dict__", None))
            return
        if isinstance(parts, str):  # a global's name, as for a function that is wrapped in a cache
            self._add_all("global", parts, getattr(value, "__wrapped__", None))
            return
        parts = [list(part) if isinstance(part, Iterator) else part for part in parts]
        self._add_all("instance", *parts)

    def _note_module(self, name: str) -> None:
        """Records that code of this module of the user's was hashed."""
        if name != "__main__" and name in sys.modules and not is_installed(name):
            self.modules.add(sys.modules[name])


def is_installed(module: str) -> bool:
    """Whether the module of this name is Python's or an installed package's, and not the user's."""
    package = module.partition(".")[0]
    if package == "__main__":  # even where it was started by a library, as in `python -m pdb`
        return False
    if package in VERSIONED or package in sys.stdlib_module_names:
        return True
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # it was made at run time
        return False
    if spec is None:
        return False
    location = next(iter(spec.submodule_search_locations or [str(spec.origin)]))
    return is_installed_file(location)


def is_installed_file(path: str | Path) -> bool:
    """Whether a file or folder lies among the installed packages."""
    return bool({"site-packages", "dist-packages"} & set(Path(path).parts))


def _is_installed_class(cls: type) -> bool:
    """Whether a class is built into Python, or can be imported from an installed package."""
    if not cls.__flags__ & IS_HEAP_TYPE:
        return True
    if not is_installed(cls.__module__):
        return False
    definition: Any = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        definition = getattr(definition, name, None)
    return definition is cls


@functools.cache
def _file_hash(module: str) -> str | None:
    """A hash of an installed module's source file. None for Python's, PyTorch's and memlab's."""
    package = module.partition(".")[0]
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    if package in VERSIONED or package in sys.stdlib_module_names or not path.endswith(".py"):
        return None
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _globals_read(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """Yields the value of each global that some code reads, and each user's module it imports."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for number, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield namespace.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, names = (constant.argval for constant in steps[number - 2 : number])
            if level or not is_installed(step.argval):
                with suppress(ImportError):
                    yield importlib.__import__(step.argval, namespace, None, names or (), level)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    """Yields a function's code, and that of each function and class that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
