"""Each file gives the plain file's result, or one line that names the cause and the place."""

import re

import pandas as pd
import pytest

import memlab
from memlab.errors import MemlabError
from memlab.logs.cells import read_count
from tests.logs.reading import read, rows

HEADER = "size,seed,updates,val\n"
PLAIN = HEADER + "1000,0,500,0.25\n1000,0,1500,0.577\n2000,1,500,1\n"
ROWS = [[1000, 0, 500, 0.25], [1000, 0, 1500, 0.577], [2000, 1, 500, 1.0]]
SEMICOLONS = PLAIN.replace(",", ";").replace(".", ",")


SAME = {
    "plain": PLAIN,
    "semicolons": SEMICOLONS,
    "tabs": PLAIN.replace(",", "\t"),
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "case and spaces": PLAIN.upper().replace(",", ", "),
    "empty rows": PLAIN.replace("\n", "\n\n,,,\n"),
    "titles": 'sep=;\n"My runs, by size, seed, and so on\n;;;\n' + SEMICOLONS,
    "percentages": HEADER + "1000,0,500,25%\n1000,0,1500,57.7 %\n2000,1,500,100%\n",
    "quoted decimal commas": re.sub(r"0\.(\d+)", r'"0,\1"', PLAIN),
    "thousands": re.sub(r"(\d)([05]00)", r'"\1,\2"', PLAIN),
    "european thousands": re.sub(r"(\d)([05]00)", r"\1.\2", SEMICOLONS),
    "typed counts": HEADER + "1k,0.0,5e2,0.25\n1\u00a0000,0,1.5K,0.577\n2000.0,1,500,1\n",
    "unsorted and repeated": HEADER + "".join(PLAIN.splitlines(True)[:0:-1]) * 2,
    "gaps": PLAIN + "1000,0,2000,NaN\n1000,0,2500,\n,,3000,\n",
    "index column": pd.DataFrame(ROWS, columns=HEADER.strip().split(",")).to_csv(),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_other_spellings_give_the_same_curves(write, text):
    assert rows(write(text)) == ROWS


REFUSED = [
    (PLAIN + "1.000,2,500,0.5\n", "line 5: size '1.000' could be 1000 or 1;"),
    (SEMICOLONS + "1000;2;1,500;0,5\n", "line 5: updates '1,500' could be 1500 or 1.5;"),
    (HEADER + '"1,000",0,5,1\n', "line 2: size '1,000' could be 1000 or 1;"),
    (PLAIN + "1,000,2,500,0.5\n", "line 5: has 5 cells where line 1 has 4"),
    (PLAIN + "1000,2,1\n", "line 5: has 3 cells"),
    (PLAIN + "1000,2,500,57.7\n", "line 5: val '57.7' is not a share between 0 and 1; for acc"),
    (PLAIN + "1000,2,500,-0.1\n", "line 5: val '-0.1' is not a share"),
    (PLAIN + "1000,2,500,#DIV/0!\n", "line 5: val '#DIV/0!' is not a number"),
    (PLAIN + "1000,2,500,50%\n", "line 2: val '0.25' has no % sign"),
    (PLAIN + "1000,2,2.5,0.5\n", "line 5: updates '2.5' is not a whole number"),
    (PLAIN + "0,2,500,0.5\n", "line 5: size '0' must be from 1"),
    (PLAIN + ",1,900,0.5\n", "line 5: size '' is empty"),
    (PLAIN + "2000,,900,0.5\n", "line 5: seed '' is empty"),
    (
        PLAIN + "1000,0,500,0.3\n",
        "line 5: val is 0.3 for size 1000, seed 0 at update 500, but 0.25",
    ),
    (PLAIN + "2000,01,900,1\n", "line 5: seed '01' is spelled '1' in"),
    ("5,0,1,0.5\n" + PLAIN, "line 1: looks like data, but the header is on line 2"),
    (PLAIN + "\ufeff" + PLAIN.upper(), "line 5: is a header among"),
    (PLAIN + PLAIN, "line 5: is a header among the rows"),
    (PLAIN + '1000,"2,500,0.5\n1000,3,500,0.5\n', "line 5: opens a quote that does not close"),
    ('A title\n\nnote,size,seed,updates,val\n"a\nb",1,0,1,0\n\n,1,0,2,x\n', "line 7: val 'x'"),
    (PLAIN.replace("val", "acc"), "line 1: no column 'val' among 'size' ('1000'), 'seed'"),
    ("size,seed,updates,val,Val\n1,0,1,0,1\n", "line 1: 2 columns are named 'val'"),
    ("size,seed,updates,val,configuration\n1,0,1,0,a\n2,0,1,0,b\n", "line 3: a second config"),
    ('"Step","a - val","a - val__MIN"\n"1","0.5","0.5"\n', "line 1: this is a W&B chart export"),
    (HEADER, "line 1: the column 'val' has no values"),
    ("\n", "is empty"),
    ((PLAIN + "1000,café,1,0\n").encode("cp1252"), "line 5: is not UTF-8"),
    (PLAIN.encode("utf-16"), "line 1: is not UTF-8"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_doubtful_file_is_refused_in_one_line(write, text, message):
    with pytest.raises(MemlabError, match=re.escape(message)) as caught:
        rows(write(text))
    assert "log.csv" in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "number"),
    [("1,000,000", 10**6), ("1.000,00", 1000), ("1'000", 1000), ("1000.000", 1000), ("2,5k", 2500)],
)
def test_counts_with_one_meaning_need_no_decimal_mark(text, number):
    assert read_count(text, least=1) == number


@pytest.mark.parametrize("text", ["1,000k", "1.000k"])
def test_a_suffix_does_not_hide_a_doubtful_separator(text):
    with pytest.raises(ValueError):
        read_count(text, least=1)


def test_accuracies_out_of_100_need_the_option(write):
    hundreds = HEADER + "1000,0,500,25\n1000,0,1500,57.7\n2000,1,500,100\n"
    assert rows(write(hundreds), percent=True) == ROWS
    named = write(PLAIN.replace("val", "val (%)"))
    with pytest.raises(MemlabError, match="no % sign"):
        rows(named, columns={"val": "val (%)"})
    assert rows(named, columns={"val": "val (%)"}, percent=False) == ROWS


def test_percent_is_obeyed_when_a_split_never_passes_one_in_a_hundred(write):
    path = write("updates,train,val\n10,12,0.7\n20,64,0.4\n30,100,0.99\n")
    options = {"size": 50, "seed": 0, "percent": True}
    crossings = memlab.analyze(path, levels=[0.5, 0.98], **options).crossings
    assert crossings["updates"].tolist() == [20, 30, 30, 30]
    assert crossings["censored"].tolist() == [False, False, True, True]
    (warning,) = read(path, **options).attrs["warnings"]
    assert "no val value is above 1" in warning


@pytest.mark.parametrize("name", ["epoch", "Epochs", "train/epoch", "n_epochs", "ep"])
def test_epochs_are_not_passed_off_as_updates(write, name):
    with pytest.raises(MemlabError, match="counts epochs"):
        read(write(PLAIN.replace("updates", name)), columns={"updates": name}, offset=1)


def test_whether_epochs_count_from_0_is_not_guessed(write):
    options = {"columns": {"epochs": "epoch"}, "size": 50, "seed": 0, "batch_size": 5}
    assert read(write("epoch,val\n1,0\n2,1\n"), **options)["updates"].tolist() == [10, 20]
    for text in "0,0\n1,0\n2,1\n", "4,0\n9,1\n":
        with pytest.raises(MemlabError, match="add offset=1 if its first epoch"):
            read(write("epoch,val\n" + text), **options)


def test_two_known_accuracies_are_not_chosen_between(write):
    with pytest.raises(MemlabError, match="no column 'val'"):
        read(write("step,val_acc,eval_accuracy\n1,0,1\n"), size=5, seed=0)


def test_a_wandb_history_has_other_names_and_text_seeds(write):
    text = "it,run name,eval/Top 1,n\n5,warm-sun-2,0.5,5k\n6,warm-sun-2,,5k\n5,007,1,5k\n"
    names = {"updates": "it", "seed": "Run Name", "val": "eval/top 1", "size": "n"}
    assert rows(write(text), columns=names) == [[5000, "007", 5, 1], [5000, "warm-sun-2", 5, 0.5]]
    with pytest.raises(MemlabError, match="no column 'train_acc'"):
        rows(write(text), columns=names | {"train": "train_acc"})


def test_constants_and_paths_stand_in_for_size_and_seed(write):
    paths = [write("updates,val\n1,0.5\n", f"n9/n{n}/version_3/m.csv") for n in ("5k", 200)]
    assert rows(*paths, place="n{size}/version_{seed}") == [[200, 3, 1, 0.5], [5000, 3, 1, 0.5]]
    assert rows(paths[0], place="n{size}", seed=0) == [[5000, 0, 1, 0.5]]
    assert rows(paths[0], place="{seed}.csv", size="2k") == [[2000, "m", 1, 0.5]]
    for path, options, message in [
        (paths[0], {"size": 5}, "no column 'seed'"),
        (paths[0], {"place": "size{size}", "seed": 0}, "no part of its path matches"),
        (paths[0], {"place": "n{size}", "size": 5}, "only once"),
        (write("updates,val\n1,0.5\n", "n1.000/m.csv"), {"place": "n{size}"}, "could be 1000"),
        (write(PLAIN), {"size": 1000}, "the options give a size too"),
        (paths[0], {"size": "1.000", "seed": 0}, "could be 1000"),
    ]:
        with pytest.raises(MemlabError, match=message):
            rows(path, **options)


def test_what_is_read_but_looks_wrong_is_warned_of(write, caplog):
    header = HEADER.replace("updates", "step")
    first = write(header + "1,0,1,0.9\n1,0,2,0.5\n1,1,1,0.9\n1,1,2,0.1\n2,0,7,\n")
    results = memlab.analyze(
        [first, write(header + "1,0,3,0.1\n", "more.csv")], None, [0.5], {"updates": "step"}
    )
    for warning in ("with no val value", "val falls"):
        assert warning in caplog.text
    assert results.crossings.iloc[-1][["size", "updates", "censored"]].tolist() == [2, 0, True]
