"""The user's own classes and functions, named by `_target_`, with a hash of their source."""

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

from memlab.errors import MemlabError, SettingError

VERSIONED = ("memlab", "torch")  # a trial records their versions; their source is not hashed
imported_sources: dict[str, str] = {}  # the hash that each module had when it was last imported


@dataclass(frozen=True)
class UserCode:
    """An imported class or function, with the arguments that the settings give it."""

    key: str  # the setting that named it
    target: str
    arguments: dict[str, Any]
    source: str | None  # a hash of its files
    found: Any = field(compare=False)  # the class or function itself

    def identity(self) -> dict[str, Any]:
        return {"target": self.target, "arguments": self.arguments, "source": self.source}

    @contextmanager
    def blamed(self, doing: str) -> Iterator[None]:
        """Turns an error in the block into one line that names this code and what it was doing."""
        with _blamed(self.key, self.target, doing):
            yield


def load(values: Mapping[str, Any], group: str) -> UserCode:
    """Imports what `values["_target_"]` names. The other values are its arguments."""
    key, arguments = f"{group}._target_", dict(values)
    target = arguments.pop("_target_", None)
    module, _, name = str(target or "").rpartition(".")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise SettingError(f"{key}={target or ''}: write FILE.NAME, as in my_file.Thing")
    with _blamed(key, target, "importing it"):
        versioned = module.split(".")[0] in VERSIONED
        source = None if versioned else _import_afresh(module, name)
        found = getattr(importlib.import_module(module), name)
    return UserCode(key, target, arguments, source, found)


def _import_afresh(module: str, name: str) -> str:
    """Imports a module, again if it has been edited, and returns the hash of its source."""
    if module == "__main__":
        raise ValueError("workers cannot import a script or notebook; move it to its own file")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    importlib.invalidate_caches()
    sources = _local_sources(module, {})
    if module not in sources:  # an installed package, which may only re-export the name
        home = getattr(importlib.import_module(module), name).__module__
        return _hash([Path(str(sys.modules[own].__file__)).read_bytes() for own in (module, home)])
    for _ in range(2):  # importing it may add to sys.path, and so to the sources that are found
        current = _hash([sources[own] for own in sorted(sources)])
        if imported_sources.get(module) == current:
            break
        for own in sources:
            sys.modules.pop(own, None)
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # bytecode can go stale
        try:
            importlib.import_module(module)
        finally:
            sys.dont_write_bytecode = before
        imported_sources[module] = current
        sources = _local_sources(module, {})
    return current


def _local_sources(module: str, found: dict[str, bytes]) -> dict[str, bytes]:
    """The module's file and every file that it imports, other than installed packages."""
    parts = module.split(".")
    if module in found or parts[0] in ("", *VERSIONED) or not (root := _root(parts[0])):
        return found
    _local_sources(".".join(parts[:-1]), found)
    for path in (Path(*parts, "__init__.py"), Path(*parts).with_suffix(".py")):
        if (root / path).is_file():
            found[module] = (root / path).read_bytes()
            for name in _imports(ast.parse(found[module], path), path.parent.parts):
                _local_sources(name, found)
            break
    return found


def _root(package: str) -> Path | None:
    """The folder that holds a local or editable package; None for an installed one."""
    if Path(package, "__init__.py").is_file() or Path(f"{package}.py").is_file():
        return Path()
    if package in sys.stdlib_module_names or not (spec := importlib.util.find_spec(package)):
        return None
    place = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
    return None if {"site-packages", "dist-packages"} & set(place.parts) else place.parent


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            for alias in node.names:
                yield ".".join(filter(None, [*above, node.module, alias.name]))
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (str(name.value) for name in node.args[:1] if isinstance(name, ast.Constant))


def _hash(sources: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(sources).replace(b"\r\n", b"\n")).hexdigest()[:20]


@contextmanager
def _blamed(key: str, target: str, doing: str) -> Iterator[None]:
    """Turns whatever the user's code raises into one line that says where."""
    try:
        yield
    except MemlabError:
        raise
    except Exception as error:
        file = target.rpartition(".")[0].rpartition(".")[2]
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).stem == file]
        where = f" ({file}.py, line {own[-1].lineno})" if own else ""
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise SettingError(f"{key}={target}: {doing} failed{where}: {reason}") from error
