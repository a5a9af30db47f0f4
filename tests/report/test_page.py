"""report.html, and the summary as Markdown and LaTeX."""

import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

import memlab
from memlab.answers.statements import display
from memlab.cli import main
from memlab.report.answer import Summary
from memlab.report.text import latex, markdown
from tests.support import crossing_at, invent

NAME = "<img src=x onerror=alert(1)> & co_$1"
# The page is shown in a frame of a phone's width, because a headless window cannot be that narrow.
PHONE = """<iframe src="report.html" width=360 height=640></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, root = page.documentElement;
  page.querySelectorAll("details").forEach(part => part.open = true);
  document.querySelector("pre").textContent = JSON.stringify({
    overflow: root.scrollWidth - root.clientWidth,
    widths: [...page.images].map(image => image.naturalWidth),
    fetched: frames[0].performance.getEntriesByType("resource").length,
    title: escape(page.querySelector("h1").textContent),
    curves: [...page.querySelectorAll("polyline")].map(line => line.getTotalLength()),
  });
};</script>"""


def probe(spec):
    fitted = spec.size <= 20 + spec.seed
    curve = {"updates": [1, 2], "epochs": [1, 2], "loss": [2.0, 0.1], "train": [0, float(fitted)]}
    return "fitted" if fitted else "plateau", curve


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("page") / "plain"
    searches = "+sweep=mlp_10k model.num_layers=1 seed=[0,1,2]"
    invent(searches, out, probe, skip=lambda spec: spec.seed == 2 and spec.size > 4)
    times = {1000: 4000, 2000: 1000, 5000: 2500}
    crossings = "+sweep=nw_cpu size=[1k,2k,5k]"
    invent(crossings, out, lambda spec: crossing_at(times[spec.size] + 100 * spec.seed, 4000))
    out = out.rename(out.with_name(NAME))
    assert main(["report", str(out)]) == 0
    return out


def test_the_page_opens_with_the_findings_and_needs_nothing_else(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    findings = re.findall('class="finding">(.*)</p>', page)
    assert "20 examples (95% CI " in findings[0]
    assert any("More data slows generalization" in f and "N = 2,000" in f for f in findings)
    order = [page.index(part) for part in ("with 1 run unfinished", "<figure>", "467", "<polyline")]
    assert order == sorted(order) and "(unfinished)" in page
    assert NAME not in page and set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    pictures = {path.stem for path in folder.glob("figures/*.png")}
    assert pictures == {path.stem for path in folder.glob("figures/*.pdf")}
    assert page.count("<img ") == len(pictures)


def test_a_short_log_axis_has_no_raw_mathtext(tmp_path):
    invent("+sweep=nw_cpu size=1k", tmp_path, lambda spec: crossing_at(600, 600, step=25))
    for figure in memlab.load(tmp_path).figures().values():
        ticks = [axes.get_xticklabels(which="both") for axes in figure.axes]
        assert ticks[0] and not [tick for row in ticks for tick in row if "$" in tick.get_text()]


def test_markup_keeps_names_as_text():
    table = display("50% of a_b", ["x|y", "n"], [["[$a$] \\ <b>", 1]])
    summary = Summary([], ["Provisional."], [], [table])
    html = MarkdownIt("commonmark").enable("table").render(markdown(summary))
    assert re.findall("<t[hd]>(.*)</t", html) == ["x|y", "n", "[$a$] \\ &lt;b&gt;", "1"]
    assert r"\caption{50\% of a\_b. Provisional.}" in latex(summary)
    assert r"{[}\$a\${]} \textbackslash{} \textless{}b\textgreater{} & 1 \\" in latex(summary)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_fits_a_phone_in_a_real_browser(folder, tmp_path):
    (folder / "phone.html").write_text(PHONE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom "
    flags += "--disable-background-networking --disable-component-update "
    flags += "--allow-file-access-from-files" + " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}"]
    done = subprocess.run(
        [*command, (folder / "phone.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    seen = json.loads(re.search("<pre>(.*)</pre>", done.stdout)[1])
    assert (seen["overflow"], seen["fetched"], unquote(seen["title"])) == (0, 0, NAME)
    assert min(seen["widths"]) > 500 and min(seen["curves"]) > 0
