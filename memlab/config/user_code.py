"""Loads the class or function that a `_target_` setting names, with a hash of its source."""

import ast
import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memlab.config import python_objects
from memlab.config.fingerprint import VERSIONED, is_installed_file
from memlab.errors import MemlabError, SettingError

LIBRARY_FOLDERS = (Path(ast.__file__).parent, Path(__file__).parents[1])  # Python's and memlab's
imported_sources: dict[str, str] = {}  # the hash that each module had when it was last imported


@dataclass(frozen=True)
class UserCode:
    """A class or function of the user's, with the arguments that the settings give it.

    Attributes:
        key: The setting that named it, such as `model._target_`.
        target: Its name: `my_file.Net`, or `<python>.Net` if it was given to `memlab.run`.
        arguments: The other settings of its group.
        source: A hash of its code; None for memlab's and PyTorch's own.
        definition: The class or function itself. From Python it may also be a built module.
    """

    key: str
    target: str
    arguments: dict[str, Any]
    source: str | None
    definition: Any = field(compare=False)

    def identity(self) -> dict[str, Any]:
        """Returns the values that enter a trial's name."""
        return {"target": self.target, "arguments": self.arguments, "source": self.source}

    @contextmanager
    def blamed(self, doing: str) -> Iterator[None]:
        """Turns an error in the block into one line that names this code and what it was doing."""
        with _blamed(self.key, self.target, doing):
            yield


def load(values: Mapping[str, Any], group: str) -> UserCode:
    """Imports what `values["_target_"]` names, or finds it among the objects given from Python.

    Args:
        values: A group's settings. All but `_target_` become the code's arguments.
        group: The group's key, such as `model`, for error messages.
    """
    key = f"{group}._target_"
    arguments = dict(values)
    target = arguments.pop("_target_", None)
    if python_objects.is_reference(target):
        name, _, digest = target.partition("@")
        return UserCode(key, name, arguments, digest, python_objects.find(target, key))

    module, _, name = str(target or "").rpartition(".")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise SettingError(f"{key}={target or ''}: write FILE.NAME, as in my_file.Thing")
    with _blamed(key, target, "importing it"):
        is_versioned = module.split(".")[0] in VERSIONED
        source = None if is_versioned else _import_afresh(module, name)
        definition = getattr(importlib.import_module(module), name)
    return UserCode(key, target, arguments, source, definition)


def _import_afresh(module: str, name: str) -> str:
    """Imports a module, again if it has been edited, and returns the hash of its source.

    Of an installed package, only this module and the one that defines `name` are hashed.
    """
    if module == "__main__":
        raise ValueError("give memlab.run the object itself, and not its name in a script")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()
    sources = _local_sources(module, {})
    if module not in sources:  # an installed package, which may only re-export the name
        defining_module = getattr(importlib.import_module(module), name).__module__
        files = [sys.modules[module].__file__, sys.modules[defining_module].__file__]
        return _hash([Path(str(file)).read_bytes() for file in files])
    for _ in range(2):  # importing it may add to sys.path, and so to the sources that are found
        digest = _hash([sources[local] for local in sorted(sources)])
        if imported_sources.get(module) == digest:
            break
        for local in sources:
            sys.modules.pop(local, None)
        _import_without_bytecode(module)
        imported_sources[module] = digest
        sources = _local_sources(module, {})
    return digest


def _import_without_bytecode(module: str) -> None:
    """Imports a module and writes no .pyc file, which could hide an edit in the same second."""
    before = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        importlib.import_module(module)
    finally:
        sys.dont_write_bytecode = before


def _local_sources(module: str, sources: dict[str, bytes]) -> dict[str, bytes]:
    """Adds the module's file to `sources`, with every file of the user's that it imports.

    Returns:
        `sources`: the content of each file, by its module's name.
    """
    parts = module.split(".")
    if module in sources or parts[0] in ("", *VERSIONED):
        return sources
    root = _source_root(parts[0])
    if not root:
        return sources
    _local_sources(".".join(parts[:-1]), sources)
    for path in (Path(*parts, "__init__.py"), Path(*parts).with_suffix(".py")):
        if (root / path).is_file():
            sources[module] = (root / path).read_bytes()
            for name in _imported_names(ast.parse(sources[module], path), path.parent.parts):
                _local_sources(name, sources)
            break
    return sources


def _source_root(package: str) -> Path | None:
    """Returns the folder that holds a local or editable package; None for an installed one."""
    if Path(package, "__init__.py").is_file() or Path(f"{package}.py").is_file():
        return Path()
    if package in sys.stdlib_module_names:
        return None
    spec = importlib.util.find_spec(package)
    if not spec:
        return None
    location = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
    return None if is_installed_file(location) else location.parent


def _imported_names(tree: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    """Yields the full dotted name of all that a file imports. `package` is where the file lies."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) + 1 - node.level] if node.level else ()
            for alias in node.names:
                yield ".".join(filter(None, [*parents, node.module, alias.name]))
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            name = node.args[0] if node.args else None
            if isinstance(name, ast.Constant):
                yield str(name.value)


def _hash(sources: list[bytes]) -> str:
    """Returns a hash of some files' contents, whatever their line endings."""
    return hashlib.sha256(b"\0".join(sources).replace(b"\r\n", b"\n")).hexdigest()[:20]


@contextmanager
def _blamed(key: str, target: str, doing: str) -> Iterator[None]:
    """Turns whatever the user's code raises in the block into a SettingError of one line."""
    try:
        yield
    except MemlabError:
        raise
    except Exception as error:
        where = _location(error, target)
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise SettingError(f"{key}={target}: {doing} failed{where}: {reason}") from error


def _location(error: Exception, target: str) -> str:
    """Names the last line of the user's code that an error passed through; "" if there is none."""
    frames = traceback.extract_tb(error.__traceback__)
    if python_objects.is_reference(target):
        for frame in reversed(frames):
            in_library = any(map(Path(frame.filename).is_relative_to, LIBRARY_FOLDERS))
            if not (in_library or is_installed_file(frame.filename)):
                return f" (in {frame.name}, line {frame.lineno})"
        return ""
    file = target.rpartition(".")[0].rpartition(".")[2]
    for frame in reversed(frames):
        if Path(frame.filename).stem == file:
            return f" ({file}.py, line {frame.lineno})"
    return ""
