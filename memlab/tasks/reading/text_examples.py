"""Makes examples of text from a table whose columns have their roles."""

import re
import string
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from memlab.tasks.reading.column import STRING_LIST, Column
from memlab.tasks.reading.conversations import replies
from memlab.tasks.reading.delimited import CSV_SEPARATORS
from memlab.tasks.reading.examples import FileExamples, listed
from memlab.tasks.reading.request import FIELD, Request
from memlab.tasks.reading.roles import Roles
from memlab.tasks.reading.table import Table, Unreadable, where, with_samples

# Where data sets list every accepted answer.
ALTERNATIVES = {"answer", "answers", "aliases", "possible_answers"}


def text_examples(table: Table, roles: Roles, request: Request) -> FileExamples:
    """Returns a table's examples as an input and a target of text each.

    A chat gives an example for each reply, and a passage is cut in two after `request.prefix`.
    """
    index = table.cells.index
    frame = pd.DataFrame({"place": np.arange(len(index))})
    for role, columns in (("group", roles.group), ("count", roles.count)):
        frame[role] = _as_objects(_joined(columns)) if columns else ""
    examples = FileExamples(frame, index, notes=_doubts(table))
    examples.inputs_read = listed([column.title for column in roles.inputs])
    examples.targets_read = listed([column.title for column in roles.targets])
    if roles.kind == "chat":
        examples.leave_out_false(roles.keep)
        _add_replies(examples, roles)
        return examples

    inputs = (
        _filled_in(request.template, roles.inputs) if request.template else _joined(roles.inputs)
    )
    if roles.options:
        inputs = _with_options(inputs, roles, examples)
    frame["input"] = _as_objects(inputs)
    if request.prefix:
        examples.leave_out_false(roles.keep)
        _cut_passages(examples, request.prefix)
        return examples

    _add_targets(examples, roles.targets)
    examples.leave_out_false(roles.keep)
    blank = None if request.tokens == "words" else ""  # a space is a character, but no word
    gaps = {
        f"no {role}": np.array([not text.strip(blank) for text in frame[role].tolist()])
        for role in ("target", "input")
    }
    examples.leave_out_missing(gaps, request.drop_missing)
    return examples


def _as_objects(values: list[Any], index: pd.Index | None = None) -> pd.Series:
    """Returns a column of these very objects. pandas would make a `Conversation` a plain string."""
    return pd.Series(values, index, dtype=object)


def _doubts(table: Table) -> list[str]:
    """Returns notes on the lines of delimited text that may not be what they were taken for."""
    notes = []
    if not table.has_names:
        first = [cell for cell in table.cells.iloc[0].tolist() if cell]
        # These could be the names of columns; pandas numbers those that have none.
        if first == ["0", "1"] or all(any(map(str.isalpha, cell)) for cell in first):
            notes.append(f"no header was found, so line {table.line} is read as an example.")
    has_skipped_lines = table.separator in CSV_SEPARATORS and (np.diff(table.cells.index) > 1).any()
    if has_skipped_lines:  # a stray quote could have swallowed the lines between
        breaks = table.cells.apply(lambda cells: cells.str.contains("\n", regex=False)).any(axis=1)
        if breaks.any():
            notes.append(f"a quoted cell runs over several lines, first on line {breaks.idxmax()}.")
    return notes


def _texts(column: Column) -> list[str]:
    """Returns a column as text: of each list, the item that was asked for, or all of them."""
    if not column.item:
        return column.texts()
    if column.item == "all":
        return column.texts(column.lists())
    place = 0 if column.item == "any" else int(column.item)
    return column.texts([items[place : place + 1] for items in column.lists()])


def _joined(columns: list[Column]) -> list[str]:
    """Returns one text for each row, from those of several columns with a space between."""
    if len(columns) == 1:
        return _texts(columns[0])
    has_slot = len(columns) == 2 and columns[1].key.rpartition(".")[2] == "subject"
    joined = []
    for parts in zip(*map(_texts, columns), strict=True):
        if has_slot and "{}" in parts[0]:  # as in CounterFact
            joined.append(parts[0].replace("{}", parts[1]))
        else:
            joined.append(" ".join(filter(None, parts)))
    return joined


def _filled_in(template: str, columns: list[Column]) -> list[str]:
    """Returns the template for each row. `columns` are its fields, in the order of first use."""
    fields = list(dict.fromkeys(FIELD.findall(template)))
    pieces = FIELD.split(template)  # with a field in every other place
    filled = []
    for cells in zip(*map(_texts, columns), strict=True):
        written = pieces.copy()
        written[1::2] = [cells[fields.index(field)] for field in pieces[1::2]]
        filled.append("".join(written))
    return filled


def _with_options(questions: list[str], roles: Roles, examples: FileExamples) -> list[str]:
    """Returns each question with a line for each option, under the mark that a target uses.

    Options in a list are numbered from 0, unless some target is as large as their number.
    """
    if len(roles.options) == 1:
        column = roles.options[0]
        rows = [
            [column.text(option, row) for option in options]
            for row, options in enumerate(column.lists())
        ]
    else:
        rows = [list(cells) for cells in zip(*(c.texts() for c in roles.options), strict=True)]
    answers = [answer.strip("(). ") for answer in roles.targets[0].texts()]
    last_numbers = [str(len(options)) for options in rows]
    counts_from_one = roles.options[0].key.endswith("1") or any(
        map(str.__eq__, answers, last_numbers)
    )
    first_number = int(counts_from_one and "0" not in answers)

    inputs = []
    for question, options, answer in zip(questions, rows, answers, strict=True):
        marks: Any = range(first_number, first_number + len(options))
        if answer.isalpha():
            marks = string.ascii_uppercase if answer.isupper() else string.ascii_lowercase
        lines = [
            f"{mark}. {option}" for mark, option in zip(marks, options, strict=False) if option
        ]
        inputs.append("\n".join([question, *lines]))
    examples.inputs_read += f" with the options in {listed([c.title for c in roles.options])}"
    if any(map(str.isdigit, answers)):
        examples.inputs_read += f", numbered from {first_number}"
    return inputs


def _add_targets(examples: FileExamples, columns: list[Column]) -> None:
    """Adds each row's `target`, and its `other_answers` if the column lists several right ones."""
    alternatives = [_lists_alternatives(column) for column in columns]
    if alternatives != [True]:
        firsts = [
            replace(c, item="any") if is_list else c
            for c, is_list in zip(columns, alternatives, strict=True)
        ]
        examples.table["target"] = _as_objects(_joined(firsts))
        return
    column = columns[0]
    answers = [
        [column.text([answer], row) for answer in items if answer is not None]
        for row, items in enumerate(_answer_lists(column))
    ]
    examples.table["target"] = _as_objects([texts[0] if texts else "" for texts in answers])
    examples.table["other_answers"] = _as_objects([texts[1:] for texts in answers])
    examples.targets_read += " (any answer counts, and the first is trained on)"


def _answer_lists(column: Column) -> list[list[Any]]:
    """Returns each row's right answers. A cell of text is one, unless all cells spell lists."""
    if column.item or _spells_lists(column):
        return column.lists()
    return [cell if isinstance(cell, list) else [cell] for cell in column.values]


def _spells_lists(column: Column) -> bool:
    """Whether a column with a plural name has lists of strings written out as text, as in CSV."""
    is_plural = column.key.endswith("s") and not ALTERNATIVES.isdisjoint(column.key.split("."))
    return is_plural and all(STRING_LIST.fullmatch(str(cell)) for cell in column.sample)


def _lists_alternatives(column: Column) -> bool:
    """Whether a target's column lists answers of which any is right, and not the words of one."""
    if column.item:
        return column.item == "any"
    if column.sample and isinstance(column.sample[0], str) and _spells_lists(column):
        return True
    lists = (cell for cell in column.values if isinstance(cell, list) and len(cell) > 1)
    words = {str(word) for items in lists for word in items}
    if not ALTERNATIVES.isdisjoint(column.key.split(".")) and not all(map(str.isdigit, words)):
        return True
    if any(len(word.split()) > 1 for word in words):
        raise Unreadable(
            f"has lists in {with_samples(column.cells.to_frame())}; add .any to that name in "
            "task.columns.target if they are alternatives, or .all to join their items"
        )
    return False


def _add_replies(examples: FileExamples, roles: Roles) -> None:
    """Replaces each row of a chat by an example for each of its replies, if it has any."""
    nothing = [None] * len(examples.index)
    systems = roles.system[0].values if roles.system else nothing
    completions = roles.targets[0].values if roles.targets else nothing
    taught = []
    for place in examples.table["place"].tolist():
        try:
            taught.append(
                replies(systems[place], roles.inputs[0].values[place], completions[place])
            )
        except Unreadable as error:
            raise Unreadable(str(error), where(examples.index, place)) from error
    counts = np.array([len(pairs) for pairs in taught])
    examples.leave_out(counts == 0, "in which no reply of the assistant follows the user's turn")
    rows = np.repeat(np.arange(len(examples.table)), counts[counts > 0])
    examples.table = examples.table.iloc[rows].reset_index(drop=True)
    _set_pairs(examples, [pair for pairs in taught for pair in pairs])
    examples.is_chat = True
    examples.targets_read = f"each reply in {(roles.targets or roles.inputs)[0].title}"
    examples.inputs_read = "what was said before it"


def _cut_passages(examples: FileExamples, prefix: str) -> None:
    """Cuts each input after a share or a number of its words. The rest is its target."""
    pairs = []
    for text in examples.table["input"].tolist():
        words = list(re.finditer(r"\S+", text))
        if len(words) < 2:  # a key, say, or a language that is written without spaces
            words = list(re.finditer(r"\S", text))
        if prefix.endswith("%"):
            shown = max(1, int(len(words) * float(prefix[:-1]) / 100))
        else:
            shown = int(prefix)
        cut = words[shown - 1].end() if shown < len(words) else len(text)
        pairs.append((text[:cut], text[cut:]))
    _set_pairs(examples, pairs)
    too_short = np.array([not rest for _, rest in pairs])
    examples.leave_out(too_short, f"with nothing left to continue after task.prefix={prefix}")
    amount = prefix if prefix.endswith("%") else f"{prefix} words"
    examples.targets_read = f"the rest of {examples.inputs_read}"
    examples.inputs_read = f"its first {amount}"


def _set_pairs(examples: FileExamples, pairs: list[tuple[str, str]]) -> None:
    """Gives the examples these inputs and targets."""
    index = examples.table.index
    examples.table = examples.table.assign(
        input=_as_objects([text for text, _ in pairs], index),
        target=_as_objects([target for _, target in pairs], index),
    )
