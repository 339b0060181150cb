"""The one place that reads users' CSV and list files."""

import csv
import io
import itertools
import json
import unicodedata
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from ptykit.errors import InputError

DELIMITERS = ",;\t|"
LINES_ABOVE_HEADER = 30
LONGEST_LINE = 1 << 16
# Pasted text brings no-break spaces and invisible marks with it.
PASTED = str.maketrans("\u00a0\u202f", "  ", "\ufeff\u200b\u200e\u200f\u2060")


class Row(dict[str, str]):
    """Cells by lower-case column name. An empty or missing cell is ""."""

    def __init__(self, cells: dict[str, str], path: Path, line: int) -> None:
        super().__init__(cells)
        self.path = path
        self.line = line

    @property
    def where(self) -> str:
        """The start of a message about this row."""
        return f"{self.path}, line {self.line}"


def read_rows(path: Path, required_columns: Sequence[str]) -> Iterator[Row]:
    """Stream the rows below the header, which is the first line that names every required column."""
    with closing(_lines(path)) as lines:
        header_line, delimiter, columns = _find_header(path, lines, required_columns)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        file_column = columns.index("file") if "file" in columns else None
        line = header_line + 1
        try:
            for record in reader:
                # A file's name has to stay as the disk spells it.
                cells = [cell.strip() if i == file_column else _clean(cell) for i, cell in enumerate(record)]
                row = Row({c: cell for c, cell in itertools.zip_longest(columns, cells, fillvalue="") if c}, path, line)
                line = header_line + reader.line_num + 1
                if not any(cells) or all(_clean(row[column]).lower() == column for column in required_columns):
                    continue
                if any(cells[len(columns) :]):
                    raise InputError(
                        f"{row.where} has more cells than the header; put quotes around text that holds {delimiter!r}"
                    )
                yield row
        except csv.Error as error:
            raise InputError(f"{path}, line {line} is not valid CSV ({error}); check its quotes") from error


def read_list(path: Path) -> list[str]:
    """One name a line, in order and with repeats. Blank lines are skipped."""
    names = [name for line in _lines(path) if (name := _clean(_unquoted(_clean(line))))]
    if not names:
        raise InputError(f"{path} is empty; put one name on each line")
    return names


def _find_header(path: Path, lines: Iterator[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    first = ""
    for number, line in enumerate(itertools.islice(lines, LINES_ABOVE_HEADER), start=1):
        line = line.rstrip("\n")
        first = first or line
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = [_clean(cell).lower() for cell in cells]
            if set(required) <= set(columns):
                if repeated := [column for column in required if columns.count(column) > 1]:
                    raise InputError(f"{path}, line {number} has two columns named {repeated[0]}; rename one")
                return number, delimiter, columns
    found = f"it starts with {first[:60]!r}" if first else "it is empty"
    raise InputError(f"{path} needs a header line with the columns {' and '.join(required)}, but {found}")


def _lines(path: Path) -> Generator[str, None, None]:
    try:
        with path.open("rb") as raw:
            # Tells UTF-8, UTF-16 and UTF-32 apart, and guesses no code page: a wrong guess would change a name.
            encoding = json.detect_encoding(raw.peek(4)[:4])
            with io.TextIOWrapper(raw, encoding) as text:
                for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), start=1):
                    if len(line) == LONGEST_LINE or "\0" in line:
                        raise InputError(f"{path}, line {number} is not a line of text; save the file as CSV or text")
                    yield line
    except UnicodeError as error:
        raise InputError(f'{path} is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")') from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _unquoted(line: str) -> str:
    """A spreadsheet puts quotes around a name that holds a comma."""
    quoted = len(line) > 1 and line[0] == line[-1] == '"' and '"' not in line[1:-1].replace('""', "")
    return line[1:-1].replace('""', '"') if quoted else line


def _clean(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(PASTED))
    return text.strip()
