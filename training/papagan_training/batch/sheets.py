"""A table with a prompt template: each row's cells fill the template, and the answer becomes a new column."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from papagan.api import Model, chat_request, check_whole, completion_request
from papagan.encoders import Encoder
from papagan.errors import PapaganError, RequestError, needs_extra
from papagan.generation import Answer, GenerationRequest
from papagan.text.messages import Message
from papagan.tokenizer import mend_surrogates
from papagan_training.batch.rows import every_row, write_lines
from papagan_training.batch.run import Result, Started
from papagan_training.common.readers import BrokenRow, Row, column_key

OUTPUTS = (".csv", ".tsv", ".xlsx", ".jsonl")
_NEW_COLUMNS = ("answer", "finish_reason", "error")
# Braces round anything else, such as an example of JSON, are the prompt's own text.
_PLACEHOLDER = re.compile(r"\{\{ *([^\W_][^{}\"'\n]*?) *\}\}|\{ *([^\W_][^{}\"\n]*?) *\}")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d[\d.,]*")
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_EXCEL_ROWS, _EXCEL_CELL = 1_048_575, 32_767


class Sheet:
    def __init__(
        self, source: Path, encoding: str, out: Path, prompt: str, system: str | None, settings: dict[str, Any]
    ) -> None:
        self._source, self._encoding, self._suffix = source, encoding, out.suffix.lower()
        self._prompt, self._system, self._settings = prompt, system, settings
        names = [match[1] or match[2] for match in _PLACEHOLDER.finditer(prompt)]
        self._wanted = {column_key(name): name for name in reversed(names)}
        self._columns: dict[str, None] = {}
        if not names:
            raise PapaganError("The prompt names no column. Put one in braces, as in --prompt 'Özetle: {metin}'.")
        if self._suffix not in OUTPUTS:
            raise PapaganError(f"The name of --out ends in one of {', '.join(OUTPUTS)}, which says what to write.")
        chat_request("?", **settings)  # a bad setting would fail every row
        if self._suffix == ".xlsx":
            with needs_extra("train"):
                import openpyxl  # noqa: F401 (now, and not after all the answers)

    def rows(self) -> Iterator[Row | BrokenRow]:
        return every_row(self._source, list(self._wanted.values()), self._encoding)

    def check(self) -> int:
        count = 0
        for row in self.rows():
            count += 1
            if isinstance(row, Row):
                self._columns |= dict.fromkeys(row.values)
        for name in self._wanted.values():
            if name not in self._columns:
                raise PapaganError(
                    f"The prompt names {{{name}}}, but the columns of {self._source} are: {', '.join(self._columns)}."
                )
        if self._suffix == ".xlsx" and count > _EXCEL_ROWS:
            raise PapaganError(f"An Excel sheet holds {_EXCEL_ROWS:,} rows, not {count:,}. Write .csv or .jsonl.")
        return count

    def start(self, model: Model | Encoder, row: Row) -> Started:
        if isinstance(model, Encoder):
            raise PapaganError("A prompt needs a language model. For embeddings, give OpenAI's batch lines.")
        request = self._request(model, self._filled(row))

        def result(answers: list[Answer]) -> Result:
            check_whole(answers[0], request)
            return _result(row, answers[0].text, answers[0].finish_reason or "", "")

        return Started(model.submit(request), result)

    def failure(self, row: Row | BrokenRow, error: PapaganError) -> Result:
        return _result(row, "", "", f"{row}." if isinstance(row, BrokenRow) else str(error))

    def write(self, path: Path, results: Iterator[Result]) -> None:
        added = [self._unused(name) for name in _NEW_COLUMNS]
        header = [*self._columns, *added]
        rows = ((each["sheet"], each["values"] | dict(zip(added, each["added"], strict=True))) for each in results)
        if self._suffix == ".jsonl":
            write_lines(path, (values for _, values in rows))
            return
        grid = ((sheet, [_text(values.get(name)) for name in header]) for sheet, values in rows)
        if self._suffix == ".xlsx":
            _write_excel(path, header, grid)
            return
        # Without the byte-order mark, Excel misreads Turkish letters.
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, delimiter="\t" if self._suffix == ".tsv" else ",")
            writer.writerow(map(_inert, header))
            writer.writerows(map(_inert, cells) for _, cells in grid)

    def _filled(self, row: Row) -> str:
        """In one pass, so that braces in a cell stay text."""
        for name in self._wanted.values():
            if name not in row.values:
                raise RequestError(f"The row has no {name}.")
        cells = {key: _text(row.values[name]) for key, name in self._wanted.items()}
        if not any(cell.strip() for cell in cells.values()):
            raise RequestError(f"The row's {' and '.join(self._wanted.values())} is empty.")
        return _PLACEHOLDER.sub(lambda match: cells[column_key(match[1] or match[2])], self._prompt)

    def _request(self, model: Model, text: str) -> GenerationRequest:
        if model.assets_for(self._settings.get("adapter")).template is None and self._system is None:
            return completion_request(text, parse_special=False, **self._settings)
        opening = [Message("system", self._system)] if self._system else []
        return chat_request([*opening, Message("user", text)], **self._settings)

    def _unused(self, name: str) -> str:
        taken = {column_key(column) for column in self._columns}
        names = (name if number == 1 else f"{name}_{number}" for number in range(1, len(taken) + 2))
        return next(each for each in names if column_key(each) not in taken)


def _result(row: Row | BrokenRow, *added: str) -> Result:
    values = json.loads(json.dumps(row.values, default=str)) if isinstance(row, Row) else {}
    return {"sheet": row.sheet, "values": values, "added": added}


def _text(value: Any) -> str:
    if value is None:
        return ""
    return mend_surrogates(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))


def _inert(cell: str) -> str:
    """CSV has no types, so an apostrophe is all that keeps a spreadsheet from running a cell as a formula."""
    return "'" + cell if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _write_excel(path: Path, header: list[str], grid: Iterator[tuple[str | None, list[str]]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheets: dict[str | None, Any] = {}

    def append(sheet: Any, texts: list[str]) -> None:
        cells = [WriteOnlyCell(sheet, _NOT_XML.sub("\ufffd", text)) for text in texts]
        for cell in cells:
            cell.data_type, cell.number_format = "s", "@"  # text, even if it begins with = and is edited later
        sheet.append(cells)

    for name, texts in grid:
        if name not in sheets:
            sheets[name] = book.create_sheet(name)
            append(sheets[name], header)
        if any(len(text) > _EXCEL_CELL for text in texts):
            texts[-1] = f"{texts[-1]} A cell was cut to Excel's {_EXCEL_CELL:,} characters.".lstrip()
        append(sheets[name], texts)
    book.save(path)
