"""Gives the columns of a table their roles: input, target, group and count, or left out.

`assign_roles` does this for every table, from a file or from memory, of text or of numbers. Where
it cannot be sure, it refuses and names the setting that decides.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from memlab.tasks.reading.column import Column, as_list
from memlab.tasks.reading.conversations import MESSAGE_COLUMNS, is_messages
from memlab.tasks.reading.delimited import CSV_SEPARATORS, SEPARATORS, Expected
from memlab.tasks.reading.request import Request, Selector
from memlab.tasks.reading.table import Table, Unreadable, folded, with_samples

# The input's columns and then the target's, in well-known layouts. The first that fits is read.
LAYOUTS = (
    ("input", "target"),
    ("instruction", "input", "output"),  # Alpaca
    ("instruction", "context", "response"),  # Dolly
    ("instruction", "output"),
    ("instruction", "response"),
    ("input", "output"),
    ("prompt", "completion"),
    ("prompt", "response"),
    ("question", "answer"),
    ("question", "answers"),
    ("source", "target"),
    ("src", "tgt"),
    ("text", "label"),
    tuple(f"requested_rewrite.{name}" for name in ("prompt", "subject", "target_new.str")),
    ("question", "answers.text"),  # SQuAD
    ("question", "possible_answers"),  # PopQA
    ("conversations", "chosen.value"),  # these are for preferences, of which the better is learned
    ("messages", "chosen.content"),
    ("conversations", "chosen"),
    ("messages", "chosen"),
    ("prompt", "chosen"),
)
TARGETS = ("target", "label", "class")
LIKELY_TARGETS = ("y", "labels", "outcome", "output", "result", "response")
VERDICTS = ("label", "correct", "is_correct")  # whether the target of a row is a right one
OPTION_LISTS = ("choices", "options", "endings", "candidates", "choices.text")
OPTION = re.compile(r"(?:(?:option|choice|answer|ending|op)s?[ _.]?([a-j]|\d))|([a-j])")
ROW_NAMES = re.compile(r"|id|index|unnamed: [\d.]+|row[._]?names|__index_level_\d+__")
LIKELY_ROW_NAMES = re.compile(
    r"(?i:#|idx|row|no\.?|nr\.?|level_0|.*[ _.](id|idx|index))|.*[a-z]I[dD]"
)
MOST_CATEGORIES = 100  # in a column that is made one-hot without being named
MOST_CLASSES = 100  # in a column of whole numbers that could be the target
ENOUGH_ROWS = 20  # for a pattern in a column not to be chance
PASSAGE_HINT = "; for passages, add task.prefix=50%"


class NoSuchColumns(Unreadable):
    """A table has no columns that are clearly its input and its target."""


@dataclass(frozen=True)
class Roles:
    """What each column of a table is for.

    Attributes:
        kind: What an example is: a text and its target, a chat, a passage, or real numbers.
        inputs: The columns of the input, in order.
        targets: Those of the target. A chat or a passage may have none.
        group: Those that name an example's group.
        count: Those that say how often it is drawn.
        keep: The one that is false for rows that are not to be learned.
        system: The one that holds a chat's system turn.
        options: Those of a question's options, where the target only points at one of them.
        left_out: The reason, or "", for each other column that holds anything.
    """

    kind: Literal["text", "chat", "passages", "numbers"]
    inputs: list[Column]
    targets: list[Column]
    group: list[Column] = field(default_factory=list)
    count: list[Column] = field(default_factory=list)
    keep: list[Column] = field(default_factory=list)
    system: list[Column] = field(default_factory=list)
    options: list[Column] = field(default_factory=list)
    left_out: dict[Column, str] = field(default_factory=dict)

    @property
    def used(self) -> list[Column]:
        """The columns that have a role."""
        extras = [*self.group, *self.count, *self.keep, *self.system, *self.options]
        return [*self.inputs, *self.targets, *extras]


def expected_header(request: Request) -> Expected:
    """Returns what the settings say about the header of delimited text."""
    chosen = [*(request.input or ()), *(request.target or ())]
    named = {folded(name) for name in chosen if isinstance(name, str)}
    # A header has `answers` where the user asks for `answers.any`.
    parents = {_list_and_item(name)[0] for name in named}
    headers: list[Iterable[str]] = [named, parents] if named else list(LAYOUTS)
    if request.prefix and not named:
        headers = [{"text"}]
    extras = [*(request.group or ()), *(request.count or ()), *(request.keep or ())]
    names = named | {folded(name) for name in extras if isinstance(name, str)}
    if not (request.input and request.target):  # a row by position may well hold such a word
        names = names.union(TARGETS, ("group", "count"), *LAYOUTS)
    return Expected([set(header) for header in headers], names, request.tokens == "numbers")


def assign_roles(table: Table, request: Request) -> Roles:
    """Decides what each column of a table is for, and whether its inputs are text or numbers.

    Columns that the user has named come first, then the names of well-known layouts, and only
    then what the cells hold.

    Raises:
        Unreadable: If a named column is absent, or if the table could be read in two ways.
    """
    if table.cells.empty:
        raise Unreadable("has no examples")
    columns = _columns_of(table)
    inputs, targets = _named_columns(table, columns, request)
    roles = Roles("text", inputs, targets)
    roles = replace(
        roles,
        group=_extra(table, columns, roles, "group", request.group),
        count=_extra(table, columns, roles, "count", request.count),
        keep=_extra(table, columns, roles, "keep", request.keep or ()),
    )
    if request.prefix:
        roles = replace(roles, kind="passages", targets=[])
    elif request.tokens != "numbers" and _is_chat(roles):
        roles = replace(roles, kind="chat", system=_find(columns, "system"))
    elif _holds_numbers(table, columns, roles, request):
        roles = _roles_among_numbers(table, columns, roles, request)
    if roles.kind != "numbers":
        roles = _roles_among_text(table, columns, roles, request)
    _check_rows(table, roles, request)
    unused = [c for c in _others(columns, roles.used) if c.name or _holds_anything(c)]
    reasons = {column.place: reason for column, reason in roles.left_out.items()}
    shown = [column for column in unused if table.has_names or _holds_anything(column)]
    return replace(roles, left_out={column: reasons.get(column.place, "") for column in shown})


def _columns_of(table: Table) -> list[Column]:
    """Returns a table's columns, each with the title by which messages call it."""
    columns = []
    for place, (name, cells) in enumerate(table.cells.items()):
        is_named = table.has_names and name
        title = repr(name[:60]) if is_named else f"#{place}"
        columns.append(Column(place, name, title, cells))
    return columns


def _holds_anything(column: Column) -> bool:
    """Whether any cell of a column is filled. A spreadsheet adds columns that are not."""
    return column.kind != "empty"


def _others(columns: list[Column], taken: Iterable[Column]) -> list[Column]:
    """Returns the columns that are not among those taken."""
    places = {column.place for column in taken}
    return [column for column in columns if column.place not in places]


def _list_and_item(name: str) -> tuple[str, str]:
    """Splits `answers.0`, `answers.any` or `answers.all` in two. Other names have no item."""
    parent, _, item = name.rpartition(".")
    if parent and (item.isdecimal() or item in ("all", "any")):
        return parent, item
    return name, ""


def _find(columns: list[Column], selector: Selector) -> list[Column]:
    """Returns the column with this name or position in a list, which is empty if there is none."""
    if isinstance(selector, int):
        return columns[selector : selector + 1]
    name = folded(selector).removeprefix("# ")
    matches = [column for column in columns if column.key == name]
    if not matches:
        parent, item = _list_and_item(name)
        matches = [replace(column, item=item) for column in columns if column.key == parent]
    if len(matches) > 1:
        raise Unreadable(f"has {len(matches)} columns named {selector}")
    return matches


def _named_columns(
    table: Table, columns: list[Column], request: Request
) -> tuple[list[Column], list[Column]]:
    """Returns the input's columns and the target's, as far as names or positions tell them."""
    asked = {"input": request.input or (), "target": request.target or ()}
    absent = {
        role: selector
        for role, selectors in asked.items()
        for selector in selectors
        if not _find(columns, selector)
    }
    if absent:
        raise _no_such_columns(table, absent, request)
    inputs = [column for selector in asked["input"] for column in _find(columns, selector)]
    targets = [column for selector in asked["target"] for column in _find(columns, selector)]
    if request.prefix:
        return inputs or _find(columns, "text"), []
    keys = {column.key for column in columns}
    if not inputs and request.tokens != "numbers":
        for *input_names, target_name in LAYOUTS:
            fits_target = [column.key for column in targets] in ([], [target_name])
            if fits_target and keys >= {*input_names, target_name}:
                inputs = [column for name in input_names for column in _find(columns, name)]
                return inputs, targets or _find(columns, target_name)
    if not inputs:
        chats = [column for name in MESSAGE_COLUMNS for column in _find(columns, name)]
        inputs = _find(columns, "input") or list(filter(_has_messages, chats))[:1]
    return inputs, targets or _find(_others(columns, inputs), "target")


def _extra(
    table: Table,
    columns: list[Column],
    roles: Roles,
    role: str,
    selectors: Sequence[Selector] | None,
) -> list[Column]:
    """Returns the columns of an optional role: those chosen, or else the one of the role's name."""
    if selectors is None or selectors == (role,):
        taken = [*roles.inputs, *roles.targets] if role == "count" else []
        return _find(_others(columns, taken), role)
    absent = [selector for selector in selectors if not _find(columns, selector)]
    if absent:
        raise _no_such_columns(table, {role: absent[0]})
    return [column for selector in selectors for column in _find(columns, selector)]


def _has_messages(column: Column) -> bool:
    """Whether any cell of a column is a list of chat messages."""
    kind = getattr(column.cells.dtype, "pyarrow_dtype", None)
    may_hold_lists = kind is None or hasattr(kind, "value_type")
    return may_hold_lists and any(map(is_messages, column.values))


def _is_chat(roles: Roles) -> bool:
    """Whether the input or the target is a list of messages."""
    if len(roles.inputs) != 1 or len(roles.targets) > 1:
        return False
    return any(map(_has_messages, roles.inputs + roles.targets))


def _is_pair(table: Table, columns: list[Column], request: Request) -> bool:
    """Whether each line is just an input and a target, with a tab or the user's mark between."""
    is_certain = table.separator == "\t" or request.separator
    if table.has_names or not is_certain or request.input or request.target or len(columns) < 2:
        return False
    return not any(map(_holds_anything, columns[2:]))


def _holds_numbers(table: Table, columns: list[Column], roles: Roles, request: Request) -> bool:
    """Whether a table's inputs are real numbers and categories, and not text."""
    if request.tokens != "words" or request.template or request.is_text:
        return request.tokens == "numbers"
    if _is_pair(table, columns, request):
        first, second = columns[:2]
        return first.holds_floats or (second.holds_floats and _is_category(first))
    if len(roles.inputs) == 1:
        return roles.inputs[0].holds_floats
    if roles.inputs:
        kinds = {column.kind for column in roles.inputs}
        has_classes = all(column.kind != "fractions" for column in roles.targets)
        if "fractions" in kinds and "words" not in kinds and has_classes:
            return True
        has_floats = any(column.holds_floats for column in roles.inputs)
        return has_floats and not any(column.is_prose for column in roles.inputs)

    targets = roles.targets or [column for column in columns if column.key in TARGETS]
    free = _others(columns, [*roles.used, *targets])
    free = [c for c in free if _holds_anything(c) and not _numbers_the_rows(table, c)]
    if any(column.is_prose for column in free):
        return False
    if any(column.kind == "fractions" or _is_real_vector(column) for column in free):
        return True
    words = [column for column in free if column.kind == "words"]
    is_one_text = len(free) == len(words) == 1
    return bool(targets and free) and not is_one_text and all(map(_is_category, words))


def _is_real_vector(column: Column) -> bool:
    """Whether a column holds lists of numbers that are not all whole."""
    return column.kind == "vectors" and any("." in str(cell) for cell in column.sample[:32])


def _is_category(column: Column) -> bool:
    """Whether a column has few different values, and some of them more than once."""
    return column.distinct <= MOST_CATEGORIES and column.distinct < len(column.cells)


def _numbers_the_rows(table: Table, column: Column) -> bool:
    """Whether a column only tells the rows apart, by its name or by the run of its numbers."""
    if column.place < table.index_columns or (table.has_names and ROW_NAMES.fullmatch(column.key)):
        return True
    rows = len(column.cells)
    if column.kind != "whole" or rows < 5 or column.distinct < 0.9 * rows:
        return False
    steps = np.diff(column.numbers)
    if (steps == 1).mean() >= 0.8 or LIKELY_ROW_NAMES.fullmatch(column.name):
        return True
    # The rows may have been shuffled or thinned out since they were numbered.
    span = np.nanmax(column.numbers) - np.nanmin(column.numbers)
    is_dense = span < 1.5 * rows and column.distinct >= 0.98 * rows
    is_rising = column.place == 0 and (steps > 0).all()
    return rows >= ENOUGH_ROWS and bool(is_dense or is_rising)


def _roles_among_numbers(
    table: Table, columns: list[Column], roles: Roles, request: Request
) -> Roles:
    """Completes the roles of a table of numbers: one target, and all that is left as the input."""
    if not request.input:  # the well-known layouts are those of text
        roles = replace(roles, inputs=_find(columns, "input"))
    if not request.target:
        roles = replace(roles, targets=_find(_others(columns, roles.inputs), "target"))
    # Among measurements, a column of numbers that is named `group` or `count` is one more.
    if request.group is None and not roles.inputs:
        roles = replace(roles, group=[c for c in roles.group if c.kind == "words"])
    if request.count is None and not roles.inputs:
        roles = replace(roles, count=[c for c in roles.count if (c.numbers == 1).all()])
    free = list(filter(_holds_anything, _others(columns, roles.used)))
    left_out = {column: "row numbers" for column in free if _numbers_the_rows(table, column)}
    free = _others(free, left_out)

    targets = roles.targets
    if not targets:
        named = [column for column in _others(columns, roles.inputs) if column.key in TARGETS]
        unchosen = sorted(free if request.group else free + roles.group, key=lambda c: c.place)
        targets = [_only_target(table, named or _possible_targets(unchosen))]
    if len(targets) > 1:
        raise Unreadable("must have one column of targets, where inputs are numbers")
    inputs = roles.inputs
    if not inputs:
        free = _others(free, targets)
        left_out |= {column: reason for column in free if (reason := _why_no_category(column))}
        inputs = _others(free, left_out)
    if not inputs:
        raise _no_such_columns(table, {"input": "input"}, request)
    if len(_others(inputs, targets)) < len(inputs):
        raise Unreadable("must have columns of inputs, and the target in another")
    return replace(roles, kind="numbers", inputs=inputs, targets=targets, left_out=left_out)


def _why_no_category(column: Column) -> str:
    """Returns why a column of words is not made one-hot, or "" if it is or if it has numbers."""
    if column.kind != "words":
        return ""
    if not _is_category(column):
        return f"{column.distinct:,} different texts"
    if column.distinct == 1:
        return "one value"
    is_mostly_empty = 2 * column.strings.to_pylist().count("") > len(column.cells)
    return "mostly empty" if is_mostly_empty else ""


def _possible_targets(free: list[Column]) -> list[Column]:
    """Returns the columns of a table of numbers that could hold its classes.

    A column of words could. Beside one, a column of whole numbers could too if it has few values
    and either has a target's name, or stands first or last among real numbers.
    """
    words = [column for column in free if column.kind == "words"]
    whole = [column for column in free if column.kind == "whole"]
    if not words:
        return whole
    has_fractions = any(column.kind == "fractions" for column in free)
    ends = (free[0], free[-1]) if has_fractions else ()
    rivals = [
        column
        for column in whole
        if (column.key in LIKELY_TARGETS or column in ends)
        and 1 < column.distinct <= min(MOST_CLASSES, len(column.cells) / 2)
    ]
    return sorted(words + rivals, key=lambda column: column.place)


def _only_target(table: Table, candidates: list[Column]) -> Column:
    """Returns the one column that could be the target, or asks the user which it is."""
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise NoSuchColumns(
            f"has no column 'target' or 'label' among {with_samples(table.cells)}; "
            "add task.columns.target=NAME, with one of them or a position from 0"
        )
    choices = table.cells.iloc[:, [column.place for column in candidates]]
    what = "name" if table.has_names else "position from 0"
    raise NoSuchColumns(
        f"has {len(candidates)} columns that could be the target: {with_samples(choices)}; "
        f"add task.columns.target=NAME, with the {what} of the one that is"
    )


def _roles_among_text(table: Table, columns: list[Column], roles: Roles, request: Request) -> Roles:
    """Completes the roles of a table of text, with the columns that change what a row means."""
    if roles.kind == "text" and _is_pair(table, columns, request):
        return replace(roles, inputs=columns[:1], targets=columns[1:2])
    if roles.kind == "text" and not roles.targets:
        named = [column for column in _others(columns, roles.used) if column.key in TARGETS]
        roles = replace(roles, targets=named if len(named) == 1 else [])
    if roles.targets and not roles.inputs:
        free = _others(columns, roles.used)
        free = [c for c in free if _holds_anything(c) and not _numbers_the_rows(table, c)]
        roles = replace(roles, inputs=free if len(free) == 1 else [])
    absent: dict[str, Selector] = {}
    if not roles.inputs:
        absent["input"] = "text" if request.prefix else "input"
    if not roles.targets and roles.kind == "text":
        absent["target"] = "target"
    if absent:
        raise _no_such_columns(table, absent, request)

    free = _others(columns, roles.used)
    if request.keep is None and roles.kind != "passages":
        roles = replace(roles, keep=_verdict(free))
    if roles.kind == "text":
        roles = replace(roles, options=_options(free, roles.targets))
    return roles


def _verdict(free: list[Column]) -> list[Column]:
    """Returns the unused column that says whether a row's target is right, if there is one.

    Zeros and ones under `label` could as well be a class, so there the user is asked.
    """
    for column in free:
        if column.key not in VERDICTS:
            continue
        values = {value.lower() for value in column.strings.unique().to_pylist()} - {""}
        if values and values <= {"true", "false"}:
            return [column]
        if values & {"0", "0.0"} and values <= {"0", "1", "0.0", "1.0"}:
            raise Unreadable(
                f"has 0 or 1 in column {column.title}, which may say whether a row's target is "
                f"right; add task.columns.keep={column.key} to leave out the rows with a 0, or "
                "task.columns.keep=null to learn them all"
            )
    return []


def _options(free: list[Column], targets: list[Column]) -> list[Column]:
    """Returns the unused columns of options, if each target is just the mark of one."""
    lists = [column for column in free if column.key in OPTION_LISTS][:1]
    singles = [column for column in free if OPTION.fullmatch(column.key)]
    options = lists or (singles if len(singles) > 1 else [])
    if not options or len(targets) != 1:
        return []
    answers = [str(answer).strip("(). ") for answer in targets[0].sample]
    if not all(re.fullmatch(r"[A-Za-z]|\d\d?", answer) for answer in answers):
        return []
    names = {column.key for column in options}
    if all(len(name) == 1 for name in names) and not names >= set(map(str.lower, answers)):
        return []  # columns named a and b are options only if the targets say so
    # Where options are numbers, the target may be the number itself.
    rows = zip(*(column.values for column in options), strict=True)
    spelled_out = (
        str(answer) in (str(option) for cell in cells for option in as_list(cell))
        for answer, cells in zip(targets[0].values, rows, strict=True)
    )
    return [] if all(spelled_out) else options


def _check_rows(table: Table, roles: Roles, request: Request) -> None:
    """Refuses delimited text whose lines might not be what these roles take them for."""
    if table.separator is None:
        return
    is_text = roles.kind != "numbers"
    names = list(table.cells.columns)
    for line, cells in table.above.items():
        if is_text and not table.has_names:
            raise _unclear_line(table.separator.join(cells), line)
        is_title = sum(map(bool, cells)) <= max(1, len(names) / 2) or cells[0].startswith("#")
        if not is_title:
            raise Unreadable(f"has data above the header on line {table.line}", line)
    by_position = any(isinstance(selector, int) for selector in request.input or ())
    if table.short_row and request.input and (by_position or not is_text):
        raise table.short_row
    if not is_text:
        return
    first = table.separator.join(map(str, table.cells.iloc[0]))
    is_guess = table.separator in CSV_SEPARATORS and not (table.has_names or request.separator)
    if is_guess and any(mark in first for mark in SEPARATORS if mark != table.separator):
        raise _unclear_line(first, table.cells.index[0])
    if not names[-1]:  # a separator ends the header, so a stray one in a row would go unnoticed
        named = max(place for place, name in enumerate(names, 1) if name)
        rows = (table.cells.iloc[:, named:] != "").any(axis=1)
        if rows.any():
            problem = f"has more cells than the header; look for {table.separator!r} in a cell"
            raise Unreadable(problem, rows.idxmax())


def _unclear_line(text: str, line: int) -> Unreadable:
    """Returns the error for a line of a file without a header that cannot be split for certain."""
    return Unreadable(
        f"is {text[:40]!r}, and it is unclear where its input ends; remove it if it is a title, "
        f"or say what stands between the columns, as in task.separator=\"'='\"{PASSAGE_HINT}",
        line,
    )


def _no_such_columns(
    table: Table, absent: dict[str, Selector], request: Request | None = None
) -> Unreadable:
    """Returns the error for roles that have no column. It lists the columns to choose from.

    Args:
        table: The table that lacks them.
        absent: For each such role, the name or position that was looked for.
        request: The settings, from which a hint at another way to read the file follows.
    """
    cells = table.cells
    choose = " ".join(f"task.columns.{role}=NAME" for role in absent)
    choose += ", with one of them for each NAME"
    line: int | str = ""
    if not table.has_names:  # its first line may be a header of names that memlab does not know
        first = cells.iloc[0].tolist()
        if len(first) < 2:
            return _unclear_line(first[0], cells.index[0])
        line = cells.index[0]
        cells = cells.iloc[1:].set_axis(pd.Index(first, object), axis=1)
        choose += " (or a position from 0, if that line is an example)"
    if request and not request.prefix:
        is_passage = not table.has_names or "text" in map(folded, cells.columns)
        kinds = [column.kind for column in _columns_of(table)]
        if request.tokens == "words" and kinds.count("whole") > 2:
            choose += "; if its inputs are numbers, add task.tokens=numbers"
        elif is_passage:
            choose += PASSAGE_HINT
    missing = " or ".join(map(repr, absent.values()))
    return NoSuchColumns(f"has no column {missing} among {with_samples(cells)}; add {choose}", line)
