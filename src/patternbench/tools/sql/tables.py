"""Load data files as tables, and name them."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import duckdb

from patternbench.errors import InputError
from patternbench.sheets import DELIMITED, WORKBOOKS, read_sheets
from patternbench.tools.sql import limits
from patternbench.tools.sql.describe import describe
from patternbench.tools.sql.from_sheets import load_sheet
from patternbench.tools.sql.from_typed import load_parquet, load_sqlite, open_sqlite, sqlite_tables

SQLITE = (".sqlite", ".sqlite3", ".db")


class Tables:
    def __init__(self, database: duckdb.DuckDBPyConnection, files: Sequence[Path]) -> None:
        self._database = database
        # Each table's name, by the file or the part of a file that it came from.
        self.names: dict[str, str] = {}
        self._remarks: dict[str, dict[str, str]] = {}
        limits.check_size(files)
        for path in files:
            before = len(self.names)
            try:
                self._load(path)
            except (duckdb.Error, sqlite3.Error, OSError) as error:
                raise InputError(f"{path}: {str(error).splitlines()[0]}") from error
            if len(self.names) == before:
                raise InputError(f"{path}: the file is empty")

    def describe(self) -> str:
        return "\n".join(
            describe(self._database, table, self._remarks.get(table, {}))
            for table in self.names.values()
        )

    def _load(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix in DELIMITED + WORKBOOKS:
            sheets = [sheet for sheet in read_sheets(path) if sheet.top]
            for sheet in sheets:
                table = self._name(path, sheet.name if len(sheets) > 1 else "")
                self._remarks[table] = load_sheet(self._database, sheet, table)
        elif suffix == ".parquet":
            load_parquet(self._database, path, self._name(path))
        elif suffix in SQLITE:
            with closing(open_sqlite(path)) as source:
                for name in sqlite_tables(source):
                    load_sqlite(self._database, source, name, self._name(path, name))
        else:
            raise InputError(f"{path}: save data as .csv, .tsv, .xlsx, .parquet or .sqlite")

    def _name(self, path: Path, part: str = "") -> str:
        """A part goes by its own name if that is free, and otherwise takes its file's too."""
        key = f"{path.name}/{part}" if part else path.name
        taken = {name.lower() for name in self.names.values()}
        for choice in [part, f"{path.stem}_{part}"] if part else [path.stem]:
            table = re.sub(r"\W+", "_", choice)
            if table.lower() not in taken and key not in self.names:
                self.names[key] = table
                return table
        raise InputError(f"{path}: another file also makes the table {table}; rename one")
