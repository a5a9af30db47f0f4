"""The notebooks, and the README's commands in a small form."""

import re
import shlex
from pathlib import Path

import nbclient
import nbformat
import pytest

from memlab.cli import main
from memlab.sweep.compose import compose

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("experiments/**/*.md")]
SMALL = "protocol.max_epochs=null protocol.max_updates=2 seed=0 workers=1 logger=none"
SMALL_STUDY = {
    "crossing": "task.held_out=4 study.train_sample=4",
    "bits": "size=4",
    "finetune": "size=4",
}
COMMAND = re.compile(r"^(?:\.venv/bin/)?python -m memlab ([^#\n]*)", re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_to_its_figure(path, tmp_path):
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=tmp_path)
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert any("image/png" in data for data in shown) and any("text/html" in data for data in shown)


@pytest.mark.slow
def test_the_readmes_commands_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    commands = COMMAND.findall(PAGES[0].read_text().replace("\\\n", ""))
    assert len(commands) > 4
    for words in map(shlex.split, commands):
        if "=" in words[0] or words[0] == "-m":
            study = compose([word for word in words if word != "-m"]).jobs[0].study.name
            words += f"{SMALL} {SMALL_STUDY.get(study, 'study.max_size=16')}".split()
        assert main(words) == 0, words


def test_every_link_between_pages_leads_somewhere():
    def leads_somewhere(page, path, anchor):
        target = page.parent / path if path else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]

    pattern = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
    links = [(page, *link) for page in PAGES for link in pattern.findall(page.read_text())]
    links += [(PAGES[0], path, "") for path in re.findall('src="(.*?)"', PAGES[0].read_text())]
    assert links and not [link for link in links if not leads_somewhere(*link)]


@pytest.mark.slow
def test_the_tutorial_ends_with_a_decided_comparison_and_a_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    text = (ROOT / "docs" / "tutorial.md").read_text()
    blocks = dict(re.findall(r"^```(yaml|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    (tmp_path / "my_conf/sweep").mkdir(parents=True)
    (tmp_path / "my_conf/sweep/sorting.yaml").write_text(blocks["yaml"])
    *_, first, _ = commands = [shlex.split(command) for command in COMMAND.findall(text)]
    for words in commands:
        assert main(words) == 0, words
    assert "hidden_size=32 is better than hidden_size=16" in capsys.readouterr().out
    exec(blocks["python"], {})
    assert "lower" in capsys.readouterr().out and (tmp_path / "sorting.pdf").stat().st_size
    additions = re.findall(r"\? \| `(.*)` \|", text)
    assert additions and all(main([*first, *a.split(), "--cfg", "job"]) == 0 for a in additions)
