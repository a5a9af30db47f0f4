"""What the manual shows keeps working: tests/interface.yaml lists the names that it has shown.

`python -m tests.test_interface` adds the new ones. Take a name out only with an upgrade step in the
changelog.
"""

import inspect
import pkgutil
import re
import tempfile
from dataclasses import fields
from pathlib import Path

import yaml

import memlab
from memlab.cli import COMMANDS
from memlab.config.settings import CONF
from memlab.logs.options import Columns, LogOptions
from memlab.report.results import Results
from tests.support import crossing_after, fitting_up_to, invent

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests" / "interface.yaml"
NAME = re.compile(r"\bmemlab(?:\.\w+)+")
FITS = fitting_up_to(lambda spec: width(spec) + spec.seed % 3)
CROSSES = crossing_after(lambda spec: 1000)


def width(spec):
    return spec.recipe["model"]["hidden_size"]


def with_suffix(spec):
    outcome, curve = CROSSES(spec)
    return outcome, curve | {"suffix": curve["train"]}


SWEEPS = {
    "study=threshold model.hidden_size=8,16 seed=[0,1]": FITS,
    "study=capacity model.hidden_size=16,32,64 study.trials=12 study.first_size=16": FITS,
    "+sweep=nw_suffix_cpu size=1k,2k protocol.weight_decay=0,1 seed=0": with_suffix,
    "+sweep=sweet_spot_nw_cpu study.max_trials=6": CROSSES,
    "study=bits size=200 protocol.lr=0.1": FITS,
    "study=final size=[20,40] protocol.lr=0.1": FITS,
}


def dotted(values, prefix=""):
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")


def present():
    """Each part of the interface as a list of names."""
    parts = {
        "commands": list(COMMANDS),
        "analyze options": [field.name for field in fields(LogOptions)],
        "analyze columns": [field.name for field in fields(Columns)],
        "presets": sorted(path.stem for path in CONF.glob("sweep/*.yaml")),
    }
    for name in NAME.findall((ROOT / "docs" / "interface.md").read_text()):
        parts[name] = list(inspect.signature(pkgutil.resolve_name(name)).parameters)
    for name in ("summary", "figures", "model", "ask", "examples"):
        parts[f"results.{name}"] = list(inspect.signature(getattr(Results, name)).parameters)
    for path in sorted(set(CONF.rglob("*.yaml")) - set(CONF.glob("sweep/*"))):
        parts[str(path.relative_to(CONF))] = list(dotted(yaml.safe_load(path.read_text()) or {}))
    for words, curve_for in SWEEPS.items():
        with tempfile.TemporaryDirectory() as out:
            invent(words, Path(out), curve_for, parameters=width)
            for name, table in memlab.load(out).measured.items():
                parts[f"{name}.csv"] = list(dict.fromkeys([*parts.get(f"{name}.csv", []), *table]))
    return parts


def test_nothing_that_is_pinned_is_gone():
    now = present()
    gone = {
        part: set(names) - set(now[part]) if part in now else "all of it"
        for part, names in yaml.safe_load(PINNED.read_text()).items()
    }
    assert len(gone) > 60 and not {part: names for part, names in gone.items() if names}


def manual():
    folders = {"docs": "md", "conf": "yaml", "examples": "py", "notebooks": "ipynb"}
    paths = [path for name, kind in folders.items() for path in (ROOT / name).rglob(f"*.{kind}")]
    return "\n".join(path.read_text() for path in [ROOT / "README.md", *paths])


def test_every_import_path_that_users_are_shown_is_pinned():
    named = set(NAME.findall(re.sub(r"from (memlab[\w.]*) import ", r"\1.", manual())))
    pinned = yaml.safe_load(PINNED.read_text())
    assert named and not {n for n in named if not any(f"{p}.".startswith(f"{n}.") for p in pinned)}


if __name__ == "__main__":
    pinned = yaml.safe_load(PINNED.read_text())
    words = set(re.findall(r"\w+", manual()))
    for part, names in present().items():
        shown = [name for name in names if name.rpartition(".")[2] in words or "yaml" in part]
        pinned[part] = list(dict.fromkeys([*pinned.get(part, []), *shown]))
    PINNED.write_text(yaml.safe_dump(pinned, default_flow_style=None, sort_keys=False, width=100))
