"""Which run, split and update an accuracy belongs to."""

import json
import math
import random

import pytest

from memlab.errors import MemlabError
from memlab.logs.options import read_place
from tests.logs.reading import read, rows


@pytest.mark.parametrize(
    ("place", "path", "found"),
    [
        ("*_seed_{seed}", "trial_wide_seed_12.csv", {"seed": "12"}),
        ("seed_{seed}", "trial_wide_seed_12.jsonl", {"seed": "12"}),
        ("*_n{size}_seed{seed}", "a_b_n5k_seed3.json", {"size": "5k", "seed": "3"}),
        ("n{size}", "run_n500_lr0.1/log.csv", {"size": "500"}),
        ("n{size}", "n7/run_n500.csv", {"size": "7"}),
        ("*{size}", "frac0.25.csv", {"size": "0.25"}),
        ("*{size}", "n5e3.csv", {"size": "5e3"}),
        ("s{seed}*", "s12abc.csv", {"seed": "12"}),
        ("lr{group}", "run_lr1e-3.csv", {"group": "1e-3"}),
        ("{group}/*/{split}", "muon/x/Validation/events", {"group": "muon", "split": "Validation"}),
        ("n{size}_s{seed}", "n1_000_s3.csv", {"size": "1_000", "seed": "3"}),
        ("n{size}_{seed}", "n500_123.csv", {"size": "500", "seed": "123"}),
        ("n{size}_*", "n500_123.csv", {"size": "500"}),
        ("n{size}", "n500_42.csv", {"size": "500"}),
        ("n{size}", "n1x5.csv", None),
        ("n{size}", "run5.csv", None),
        ("a*{seed}/b", "a/1/b", None),
    ],
)
def test_place(place, path, found):
    assert read_place(f"/logs/{path}", place) == found


@pytest.fixture
def downloads(write):
    return (
        write("Wall time,Step,Value\n1.2,5,0.6\n2.2,15,0.95\n3.2,25,1\n", "run_train.csv"),
        write("Wall time,Step,Value\n1.5,10,0.1\n2.5,20,0.4\n3.5,30,0.95\n", "run_val.csv"),
    )


NAMES = {"updates": "step", "val": "value"}
RUN = {"size": 50, "seed": 0, "offset": 0}


def points(curves):
    by_update = curves.set_index("updates")
    return by_update["train"].dropna().to_dict(), by_update["val"].dropna().to_dict()


@pytest.mark.parametrize("train", [{}, {"train": "Value"}])
def test_a_file_per_metric(downloads, train):
    curves = read(*downloads, columns=NAMES | train, place="run_{split}", **RUN)
    assert points(curves) == ({5: 0.6, 15: 0.95, 25: 1}, {10: 0.1, 20: 0.4, 30: 0.95})
    assert not curves.attrs["warnings"]


def test_each_splits_file_may_name_its_own_column(write):
    files = write("updates,a\n1,0.5\n", "train/m.csv"), write("updates,b\n1,0.25\n", "test/m.csv")
    curves = read(*files, columns={"train": "a", "val": "b"}, place="{split}", **RUN)
    assert points(curves) == ({1: 0.5}, {1: 0.25})


def test_two_metrics_are_not_joined_as_one_but_a_resumed_run_is(downloads, write):
    with pytest.raises(MemlabError, match=r"run_val\.csv: takes turns with .*\{split\}"):
        read(*downloads, columns=NAMES, **RUN)
    with pytest.raises(MemlabError, match="no file holds val"):
        read(downloads[0], columns=NAMES, place="run_{split}", **RUN)
    resumed = write("Step,Value\n25,0.5\n35,1\n45,1\n")
    assert len(read(downloads[1], resumed, columns=NAMES, **RUN)) == 6


def test_a_row_per_metric(write):
    path = write("updates,phase,val\n1,train,0.5\n2,valid,0.25\n3,test,1\n")
    for named in {}, {"split": "phase"}:
        assert points(read(path, columns=named, **RUN)) == ({1: 0.5}, {2: 0.25})
    with pytest.raises(MemlabError, match="line 4: a second metric is mixed in"):
        read(write("updates,metric,val\n1,top1,0.5\n2,top5,0.75\n3,top1,0.5\n"), **RUN)
    assert len(read(write("updates,stage,val\n1,warmup,0.5\n2,decay,0.75\n"), **RUN)) == 2


def test_groups_come_from_a_column_or_a_path_and_stay_text(write):
    path = write("size,seed,updates,val,lr\n1,0,5,0.5,1e-3\n1,0,5,0.25,None\n")
    curves = read(path, columns={"group": "lr"})
    assert curves[["group", "val"]].to_numpy().tolist() == [["1e-3", 0.5], ["None", 0.25]]
    files = [write("updates,val\n5,1\n", f"{name}/s0.csv") for name in ("muon", "adamw")]
    assert read(*files, place="{group}/s{seed}", size=1)["group"].tolist() == ["adamw", "muon"]
    with pytest.raises(MemlabError, match="line 3: lr '' is empty"):
        read(write("updates,val,lr\n1,0,a\n1,0,\n2,0,a\n3,0,a\n"), columns={"group": "lr"}, **RUN)


def test_one_group_is_not_split_by_its_spelling(write):
    def groups(*lines):
        path = write("\n".join(["updates,val,model", *lines]))
        return read(path, columns={"group": "model"}, **RUN)["group"].unique().tolist()

    assert groups("1,0,é", "2,1,e\u0301") == ["é"]
    assert groups("1,0,L", "1,1,l") == ["L", "l"]
    with pytest.raises(MemlabError, match="line 3: group 'adam' is spelled 'Adam'"):
        groups("1,0,Adam", "2,1,adam")


def test_sizes_may_be_fractions(write):
    path = write("size,seed,updates,val\n0.25,0,1,0\n50%,0,1,0\n1,0,1,0\n")
    assert read(path)["size"].tolist() == [0.25, 0.5, 1]
    assert read(path, total=400)["size"].tolist() == [100, 200, 400]
    bare = write("updates,val\n1,0\n", "frac0.29.csv")
    assert rows(bare, place="frac{size}", seed=0, total=100) == [[29, 0, 1, 0]]
    assert rows(bare, size=0.29, seed=0) == [[0.29, 0, 1, 0]]
    counts = write("size,seed,updates,val\n50,0,1,0\n", "counts.csv")
    with pytest.raises(MemlabError, match=r"size 0\.25 is a fraction, but 50"):
        read(path, counts)
    with pytest.raises(MemlabError, match="line 2: size '50' is not a fraction of total=400"):
        read(counts, total=400)


def test_settings_may_be_written_once_for_each_run(write):
    header = "size,seed,updates,val\n"
    expected = [[5, 0, 1, 0], [5, 0, 2, 1], [9, 1, 1, 0], [9, 1, 2, 0]]
    for text in (
        "5,0,1,0\n,,2,1\n9,1,1,0\n,,2,0\n",
        "5,0,,\n,,1,0\n,,2,1\n9,1,,\n,,1,0\n,,2,0\n",
        "5,0,1,0\n9,1,1,0\n,0,2,1\n,1,2,0\n",
    ):
        assert rows(write(header + text)) == expected
    with pytest.raises(MemlabError, match="line 2: size '' is empty"):
        rows(write(header + ",0,1,0\n5,0,,\n,1,1,0\n9,1,,\n"))


@pytest.mark.parametrize("name", ["n500_123.csv", "n500,123.csv", "n1 000.csv"])
def test_a_size_in_a_path_that_could_end_in_two_places_is_refused(write, name):
    with pytest.raises(MemlabError, match=r"could be \d+ or \d+[_, ]\d+; add what follows"):
        read(write("updates,val\n1,0\n", name), place="n{size}", seed=0)


def as_json_lines(text):
    """Empty cells are left out, and the text null is JSON's."""
    names, *lines = (line.split(",") for line in text.splitlines())
    records = ({n: c for n, c in zip(names, line, strict=True) if c} for line in lines)
    return "\n".join(map(json.dumps, records)).replace('"null"', "null")


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    "text",
    [
        "cosine,9,1,, ,,,100,0.1 ,,,200,1 ,9,S,, ,,,100,0.1 ,,,800,1",
        "cosine,9,1,100,0.1 ,,,200,1 ,9,S,150,0.1 ,,,800,1",
        "cosine,9,1,100,0.1 ,9,1,200,1 ,9,S,100,0.1 ,9,S,800,1",
        "cosine,9,1,100,0.1 cosine,9,1,200,1 ,9,S,100,0.1 ,9,S,800,1",
        ",9,S,, ,,,100,0.1 ,,,800,1 cosine,9,1,, ,,,100,0.1 ,,,200,1",
        ",9,,, cosine,,1,, ,,,100,0.1 ,,,200,1 ,,S,, ,,,100,0.1 ,,,800,1",
    ],
)
def test_a_run_never_takes_another_runs_group(write, text, seed):
    text = "lr,size,seed,updates,val\n" + text.replace("S", str(seed)).replace(" ", "\n")
    with_nulls = text.replace(f"\n,9,{seed},,", f"\nnull,9,{seed},,")
    for form in text, as_json_lines(text), as_json_lines(with_nulls):
        curves = read(write(form), columns={"group": "lr"})
        crossed = curves.loc[curves["val"] == 1, ["group", "size", "seed", "updates"]]
        assert crossed.to_numpy().tolist() == [["cosine", 9, 1, 200], ["unset", 9, seed, 800]]


def test_a_run_never_takes_another_runs_size_or_seed(write):
    for text, role in ("5,0,1,0 ,,2,1 ,1,1,0", "size"), ("5,0,1,0 ,,2,1 9,,1,0", "seed"):
        with pytest.raises(MemlabError, match=f"line 4: {role} '' is empty"):
            rows(write("size,seed,updates,val\n" + text.replace(" ", "\n")))
    runs = [{"seed": seed, "updates": [1], "val": [0.5]} for seed in (0, 1)]
    nested = json.dumps([{"size": size, "runs": runs} for size in (5, 9)])
    assert rows(write(nested)) == [[size, seed, 1, 0.5] for size in (5, 9) for seed in (0, 1)]


def test_only_a_large_fall_is_taken_for_a_loss(write):
    for last, warned in (0.51, False), (0.2, True):
        curves = read(write(f"updates,val\n1,0.52\n2,{last}\n"), **RUN)
        assert ("is it a loss" in str(curves.attrs["warnings"])) == warned


def test_epochs_become_the_updates_that_a_loop_would_count(write):
    chance = random.Random(0)
    for _ in range(10):
        size, batch, updates, log = chance.randint(2, 99), chance.randint(1, 120), 0, []
        for epoch in range(3):
            updates += sum(1 for _ in range(0, size, batch))
            log.append((epoch, updates))
        path = write("epoch,val\n" + "".join(f"{epoch},0.5\n" for epoch, _ in log))
        options = {"size": size, "seed": 0, "batch_size": batch, "offset": 1}
        curves = read(path, columns={"epochs": "epoch"}, **options)
        assert curves["updates"].tolist() == [updates for _, updates in log]
        assert curves["epochs"].tolist() == [1, 2, 3] and not curves.attrs["warnings"]


@pytest.mark.parametrize(
    ("text", "epochs"),
    [("1.125;0.5", 1.125), ("1,125;0,5", 1.125), ("1.125;0,5", 1125), ("2k;0.5", 2000)],
)
def test_epochs_need_not_be_whole(write, text, epochs):
    path = write(f"epoch;val\n{text}\n")
    curves = read(path, columns={"epochs": "epoch"}, batch_size=7, **RUN)
    assert curves["updates"].item() == epochs * math.ceil(50 / 7)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"epochs": "epoch"}, {}, "batch_size: is needed"),
        ({}, {"batch_size": 5}, "add columns.epochs"),
        ({"epochs": "epoch", "updates": "step"}, {"batch_size": 5}, "one of the two"),
        ({"epochs": "epoch"}, {"batch_size": 5}, "add total=N"),
        ({"group": "epoch"}, {"place": "{group}"}, "place gives a group too"),
        ({}, {"total": "1.000"}, "total=1.000: could be 1000"),
    ],
)
def test_options_that_do_not_fit_together(write, columns, options, message):
    with pytest.raises(MemlabError, match=message):
        read(write("size,seed,epoch,val\n0.5,0,1,1\n"), columns=columns, **options)
