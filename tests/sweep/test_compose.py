import shlex

import pytest
from hydra.types import RunMode
from omegaconf import OmegaConf

from memlab.analysis import published
from memlab.cli import main
from memlab.config.settings import preset_descriptions
from memlab.errors import SettingError
from memlab.sweep.compose import compose, expand
from tests.support import job_for


def jobs(overrides, **options):
    return compose(overrides.split(), **options).jobs


@pytest.mark.parametrize("preset", preset_descriptions())
@pytest.mark.slow
def test_each_preset_composes_as_hydra_itself_would(preset):
    sweep = compose([f"+sweep={preset}"])
    row = sweep.rows[-1]
    theirs = sweep.loader.load_configuration("config", row.overrides, RunMode.RUN)
    assert row.config == _resolved(theirs)
    assert sum(len(job.seeds) for job in sweep.jobs) > 1 or sweep.jobs[0].study.in_rounds
    assert row.config["out"] == f"results/{preset}"


def _resolved(config):
    return OmegaConf.to_container(
        OmegaConf.masked_copy(config, [k for k in config if k != "hydra"]), resolve=True
    )


def test_the_presets_are_the_69_published_rows():
    rows = published.rows("thresholds")
    made = [
        job for name in dict.fromkeys(r["sweep"] for r in rows) for job in jobs(f"+sweep={name}")
    ]
    assert len(made) == len(rows) == 69
    for job, row in zip(made, rows, strict=True):
        assert {
            k: str(getattr(job.model, k, "")) for k in published.DIMENSIONS
        }.items() <= row.items()
        assert published.threshold(job.manifest.recipe)["mean"] == float(row["mean"])
        assert job.seeds == (0, 1, 2, 3, 4)
        assert job.protocol.lr == (1e-2 if "mlp" in row["sweep"] else 5e-4)


def test_the_paper_scale_presets_cover_every_published_crossing():
    found = sum(
        size == job.sizes[0]
        for job in jobs("+sweep=nw_depth") + jobs("+sweep=nw_l4")
        for size, _, _ in published.crossings(job.manifest.recipe)
    )
    assert found == len(published.rows("crossings"))
    assert not published.crossings(jobs("+sweep=nw_cpu")[0].manifest.recipe)


@pytest.mark.parametrize(
    "spelling", ["model.num_layers=2", "++model.num_layers=2", "+model.num_layers=2"]
)
def test_narrowing_a_preset_keeps_its_rows(spelling):
    made = jobs(f"+sweep=transformer_64k {spelling}")
    assert [(j.model.d_ff, j.model.num_heads) for j in made] == [(256, 2**i) for i in range(6)]


def test_lists_stack_and_commas_sweep():
    listed = jobs("+sweep=nw_quick seed=[0,1] size=[500,2k]")
    swept = jobs("+sweep=nw_quick seed=0,1 size=500,2k")
    assert (len(listed), len(swept)) == (1, 4)
    names = [
        {trace.missing.name for job in made for trace in job.traces()} for made in (listed, swept)
    ]
    assert names[0] == names[1] and len(names[0]) == 4
    assert len({job.manifest.configuration for job in listed + swept}) == 1


def test_groups_can_be_swept_and_repeats_are_dropped():
    made = jobs("model=transformer,gpt model.num_heads=2 seed=0,0")
    assert [job.model.name for job in made] == ["transformer", "gpt"]


@pytest.mark.parametrize(
    "text", ["5000", "5_000", "5e3", "5k", "5K", "0.005M", "5000.0", "[5k,5000]"]
)
def test_counts_may_be_typed_in_many_ways(text):
    assert job_for(f"study=crossing size={text}").sizes == (5000,)


@pytest.mark.parametrize("path", ["résultats d'été/a b", "a,b", "2024", "x=(1)", "null"])
def test_out_is_taken_as_typed(path):
    assert compose([f"out={path}"]).jobs[0].options.out == path


def test_a_users_preset_is_found_and_a_shadowed_one_is_refused(tmp_path, capsys):
    folder = tmp_path / "mes réglages"
    (folder / "sweep").mkdir(parents=True)
    text = "# @package _global_\ndefaults:\n  - mlp_10k\n  - _self_\nmodel:\n  budget: 20k\n"
    (folder / "sweep" / "mine.yaml").write_text(text)
    assert [job.model.budget for job in jobs("+sweep=mine", config_dir=folder)] == [20_000] * 6
    (folder / "sweep" / "mine.yaml").write_text(f"# Mine.\n{text}")
    assert main(["+sweep=mine", "--config-dir", str(folder)]) == 2
    assert "must start with the line '# @package _global_'" in capsys.readouterr().err
    (folder / "sweep" / "mine.yaml").write_text(text.replace(": 20k", ":20k"))
    assert main(["+sweep=mine", "--config-dir", str(folder)]) == 2
    assert "model: a file sets it to the text 'budget:20k'" in capsys.readouterr().err
    (folder / "sweep" / "mlp_30k.yaml").write_text(text)
    assert main(["+sweep=mlp_30k", "--config-dir", str(folder), "seed=0"]) == 2
    assert "mlp_30k.yaml has a built-in file's name" in capsys.readouterr().err


BAD = {
    "model=transformer model.num_heads=5": "model.num_heads=5: must divide",
    "+sweep=transformer_64k model.num_heads=2,5": "model.num_heads=5: must divide",
    "+sweep=transformer_64k model.num_layers=4": "model.d_ff=unpublished",
    "model.budget=200": "model.budget=200: too small",
    "model=transformer model.budget=10k": "model.budget=10000: too small",
    "+sweep=mlp_10k model.hidden_size=64": "model.hidden_size=64: model.budget=10000 gives 49",
    "task.length=2 study.max_size=101": "study.max_size=101: this task has at most 100",
    "task.length=2 study.first_size=101": "study.first_size=101",
    "+sweep=nw_cpu size=100k": "size=100000: this task has at most 65,024",
    "+sweep=nw_cpu task.length=2": "task.held_out=512",
    "model.num_layer=2 seed=0,1": "model.num_layer: no such setting; did you mean num_layers?",
    "++model.hiden_size=2": "did you mean hidden_size?",
    "lr=0.01": "lr: no such setting; did you mean protocol.lr?",
    "seeds=1": "seeds: no such setting; did you mean seed?",
    "+sweep=mlp_10": "sweep=mlp_10: no such sweep; did you mean mlp_10k?",
    "+sweep=mlp_10k,mlp_30k": "+sweep: give one preset",
    "+sweep=mlp_10k +sweep=mlp_30k": "+sweep: give one preset",
    "mlp_10k": "+sweep=mlp_10k",
    "pln": "did you mean plan?",
    "model=gtp": "did you mean gpt?",
    "seed=[0, 1]": "seed=[0,: cannot be read",
    "seed=-1": "seed=-1: must be from 0",
    "seed=1.5": "seed=1.5: must be a whole number",
    "seed=true": "seed=True: must be a whole number",
    "seed=[]": "seed=[]",
    "size=5k": "size: a threshold search picks its own sizes",
    "study=finetune size=20": "study=finetune: needs model=pretrained",
    "study=membership size=40 study.models=8,16": "study.models: give one value",
    "study=crossing": "size: a crossing study needs one",
    "+sweep=nw_cpu protocol.eval_every=null": "protocol.eval_every: a crossing study needs",
    "+sweep=nw_cpu protocol.max_updates=null protocol.max_epochs=9": "protocol.max_updates: a",
    "+sweep=nw_cpu study.levels=[98]": "study.levels=98: must be from",
    "protocol.max_epochs=5 protocol.max_updates=10": "set one of them",
    "protocol.lr=nan": "protocol.lr=nan: must be a number",
    "study.rerun_epochs=100": "study.rerun_epochs=100",
    "save_weights=maybe": "save_weights=maybe: choose from false, true, crossings",
    "logger.mode=on": "logger.mode=on: choose from",
    "hydra/launcher=slrum": "did you mean slurm?",
    "hydra.run.dir=x": "use out=DIR",
    "~seed": "cannot be deleted",
    "task=addition study=crossing size=1e12": "size=1000000000000.0: must be from 1 to 10,000,000",
    "task.length=1e6": "task.length=",
    "model.hidden_size=1e6 model.num_layers=3": "the limit is 2,000,000,000",
    f"protocol.lr={10**400}": "protocol.lr: the number is too large",
    f"seed={10**400}": "must be from 0 to",
    f"seed={'9' * 5000}": "cannot be read (too long)",
    "seed=range(0,1,0)": "seed=range(0,1,0): range() arg 3",
    "+sweep=modèle": "sweep=modèle: no such sweep",
    "model=modèle": "model=modèle: no such model",
    "+sweep=grokking size=101%": "size=101%: a share must be",
    "study=crossing size=30%": "size=30%: that share of this task is over the limit",
    "seed=range(1000000000)": "at most 10,000 jobs",
}


@pytest.mark.parametrize("overrides", BAD, ids=lambda words: words[:60])
def test_a_bad_setting_gives_one_line_and_writes_nothing(overrides, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(overrides.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert BAD[overrides] in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("nothing", ["[]", "null"])
def test_an_empty_list_of_callbacks_is_none(nothing):
    assert jobs(f"callbacks={nothing}")[0].callbacks == {}
    mine = "+callbacks.mine._target_=lightning.Callback"
    assert list(jobs(f"callbacks={nothing} {mine}")[0].callbacks) == ["mine"]


@pytest.mark.parametrize("name", ["[2024] data.tsv", "a,b.tsv", "it's, at last.tsv", "$5 (x).tsv"])
def test_a_path_that_hydra_would_misread_gets_the_quoting_that_works(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("1 2\t3\n4 5\t6\n")
    with pytest.raises(SettingError, match="for a file of that name, write ") as refusal:
        compose(["task=file", f"task.path={name}"])
    words = shlex.split(str(refusal.value).rpartition(", write ")[2])
    assert expand(["task=file", *words]).rows[0].config["task"]["path"] == name
