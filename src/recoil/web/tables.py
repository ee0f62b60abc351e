"""Comparing two versions of a CSV file by rows and columns."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Literal

from recoil.file_undo.diffs import Edit, find_edits

SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",\t;|"
_SHOWN_ROWS = 60
_SHOWN_COLUMNS = 60
# Of a table in which no row has changed, or all have.
_SAMPLE_ROWS = 5
_CELL_CHARS = 80

# A column's name, and how many earlier columns have that name.
Column = tuple[str, int]


@dataclass(frozen=True)
class Table:
    """A CSV file whose first row names its columns."""

    columns: dict[Column, int]
    rows: list[list[str]]

    @classmethod
    def parse(cls, text: str) -> "Table":
        """Raises `csv.Error` if the text is no CSV. Blank lines are skipped."""
        heading = text.lstrip("\r\n")[:10_000].partition("\n")[0]
        delimiter = max(_DELIMITERS, key=heading.count)
        rows = list(filter(None, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)))
        columns, seen = {}, Counter[str]()
        for index, name in enumerate(rows[0] if rows else ()):
            columns[name, seen[name]] = index
            seen[name] += 1
        return cls(columns, rows[1:])

    def cells(self, row: int, columns: Sequence[Column]) -> list[str | None]:
        """The row's values in `columns`, with None for a column that it lacks."""
        values = self.rows[row]
        places = (self.columns.get(each, len(values)) for each in columns)
        return [values[place][:_CELL_CHARS] if place < len(values) else None for place in places]

    def keys(self, columns: Sequence[Column]) -> list[str]:
        """For each row, a text that is equal for rows that have equal values in `columns`."""
        places, width = [self.columns[each] for each in columns], len(self.columns)
        return [
            "\0".join([*(row[place] for place in places if place < len(row)), *row[width:]])
            for row in self.rows
        ]


@dataclass(frozen=True)
class ShownRow:
    """A row of either version. Each value comes with whether the other version has another."""

    sign: Literal["-", "+", " "]
    number: int
    cells: list[tuple[str | None, bool]]


class TableDiff:
    """What differs between two tables. Rows are compared in the columns that both have."""

    def __init__(self, before: Table, after: Table) -> None:
        self.before, self.after = before, after
        self.added = [each for each in after.columns if each not in before.columns]
        self.removed = [each for each in before.columns if each not in after.columns]
        shared = [each for each in after.columns if each in before.columns]
        self.columns = [*after.columns, *self.removed][:_SHOWN_COLUMNS]
        if shared:
            self._edits = find_edits(before.keys(shared), after.keys(shared))
        else:
            self._edits = [Edit(range(len(before.rows)), range(len(after.rows)))]
        self.old_rows = sum(len(edit.old) for edit in self._edits)
        self.new_rows = sum(len(edit.new) for edit in self._edits)
        self.rows = list(islice(self._changed(), _SHOWN_ROWS if shared else 2 * _SAMPLE_ROWS))
        self.is_cut = len(self.rows) < self.old_rows + self.new_rows
        if not self.rows and (self.added or self.removed):
            self.rows = list(map(self._merged, range(min(_SAMPLE_ROWS, len(after.rows)))))

    def _changed(self) -> Iterator[ShownRow]:
        for edit in self._edits:
            for old, new in zip_longest(edit.old, edit.new):
                was = None if old is None else self.before.cells(old, self.columns)
                now = None if new is None else self.after.cells(new, self.columns)
                if was is not None:
                    yield ShownRow("-", old + 1, _marked(was, now))
                if now is not None:
                    yield ShownRow("+", new + 1, _marked(now, was))

    def _merged(self, row: int) -> ShownRow:
        was, now = (table.cells(row, self.columns) for table in (self.before, self.after))
        values = (old if new is None else new for old, new in zip(was, now, strict=True))
        return ShownRow(" ", row + 1, [(value, False) for value in values])


def _marked(
    cells: list[str | None], others: list[str | None] | None
) -> list[tuple[str | None, bool]]:
    pairs = zip(cells, others or cells, strict=True)
    return [(value, None not in (value, other) and value != other) for value, other in pairs]
