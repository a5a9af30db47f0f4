"""MkDocs hooks that give the site the repository's layout, a gallery and a Python reference.

The pages link to each other, to kept results and to source files by their paths in the repository,
so that they also read well as plain Markdown. The site therefore holds those files at those paths.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
PUBLISHED = (
    "*.md",
    "docs/*.md",
    "experiments/*.*",
    "experiments/[!_]*/*.*",
    "examples/*.*",
    "notebooks/*.ipynb",
    "conf/**/*.yaml",
    "memlab/**/*.py",
    "memlab/**/*.h",
    "memlab/**/*.cpp",
    "tests/**/*.py",
)
RESULTS_METHODS = "[summary, figures, model, ask, examples]"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Replaces the files of docs/ by the repository's, and adds the two generated pages."""
    for file in list(files):
        if file.src_dir == config.docs_dir:
            files.remove(file)
    for pattern in PUBLISHED:
        for path in sorted(ROOT.glob(pattern)):
            name = path.relative_to(ROOT).as_posix()
            files.append(File.generated(config, name, abs_src_path=str(path)))
    files.append(File.generated(config, "gallery.md", content=gallery()))
    files.append(File.generated(config, "reference.md", content=reference()))
    return files


def gallery() -> str:
    """Returns a page with each kept result's command, first sentence and main figure."""
    blocks = ["# Gallery", "Each of these is a preset's kept result. Its name leads to all of it."]
    for record in sorted(ROOT.glob("experiments/*/runs.tar.xz")):
        name = record.parent.name
        summary = record.with_name("summary.md").read_text()
        _, first_sentence, *_ = summary.split("\n\n")
        figure = re.findall(r"^!\[.*\]\((.*)\)$", summary, re.MULTILINE)[0]
        blocks += [
            f"## [{name}](experiments/{name}/summary.md)",
            f"```\npython -m memlab +sweep={name}\n```",
            f"> {first_sentence}",
            f'<img src="experiments/{name}/{figure}" alt="Its main figure" width="420">',
        ]
    return "\n\n".join(blocks)


def reference() -> str:
    """Returns a page with the docstring of each Python name that docs/interface.md lists."""
    interface = (ROOT / "docs" / "interface.md").read_text()
    table = interface[interface.index("## Python") : interface.index("## Targets")]
    blocks = ["# Python reference"]
    for name in dict.fromkeys(re.findall(r"`(memlab(?:\.\w+)+)`", table)):
        inherited = "\n    options: {inherited_members: true}" if name.endswith(".Study") else ""
        blocks.append(f"::: {name}{inherited}")
    blocks.append(
        "::: memlab.report.results.Results\n"
        f"    options: {{inherited_members: true, members: {RESULTS_METHODS}}}"
    )
    return "\n\n".join(blocks)
