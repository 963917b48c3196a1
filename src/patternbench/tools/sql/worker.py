"""The process that holds the tables and runs the model's SQL. One JSON line in, one out."""

import faulthandler
import io
import json
import logging
import os
import queue
import re
import signal
import sys
import threading
from pathlib import Path

import duckdb

from patternbench.errors import InputError
from patternbench.tools.sql import limits
from patternbench.tools.sql.guard import vet
from patternbench.tools.sql.render import narrow, render, shorten
from patternbench.tools.sql.tables import Tables

SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,  # Makes the order of rows, and of additions, the same every time.
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
}


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Replies get a descriptor of their own, so that nothing DuckDB prints can mix with them.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def reply(**message: str) -> None:
        print(json.dumps(message), file=replies, flush=True)

    queries: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=listen, args=(queries,), daemon=True).start()
    database = duckdb.connect(config=SETTINGS)
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    notes = io.StringIO()
    logging.basicConfig(stream=notes, format="%(message)s")
    try:
        tables = Tables(database, [Path(name) for name in sys.argv[1:]])
    except InputError as error:
        reply(error=str(error))
        return
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    reply(result=tables.describe(), notes=notes.getvalue())
    while True:
        query = queries.get()
        # Ends a runaway query even if the harness is gone and DuckDB holds the interpreter lock.
        faulthandler.dump_traceback_later(2 * limits.SECONDS, exit=True)
        try:
            reply(result=run(database, tables.names, query))
        except (duckdb.OutOfMemoryException, MemoryError):
            reply(error=limits.TOO_BIG)
        except Exception as error:
            reply(error=summarise(error))
        faulthandler.cancel_dump_traceback_later()


def listen(queries: queue.SimpleQueue[str]) -> None:
    # Its own file object: one that is being read would stall the interpreter's exit.
    for line in os.fdopen(0, "rb", closefd=False):
        queries.put(json.loads(line))
    os._exit(0)  # The pipe closes however the harness ends.


def run(database: duckdb.DuckDBPyConnection, tables: dict[str, str], query: str) -> str:
    with database.cursor() as cursor:  # A fresh session: nothing carries over.
        cursor.execute("BEGIN TRANSACTION READ ONLY")
        query = vet(cursor, tables, query)
        cursor.execute("SELECT setseed(0)").fetchall()
        columns = cursor.execute(query).description
        singles = [str(column[1]) == "FLOAT" for column in columns]
        rows = [
            [narrow(value) if single else value for value, single in zip(row, singles, strict=True)]
            for row in cursor.fetchmany(limits.ROWS + 1)
        ]
        return render([column[0] for column in columns], rows)


def summarise(error: Exception) -> str:
    """Keep the cause and near names; drop its echo of the query and lists of overloads."""
    text = re.split(r"\nLINE \d+:|Candidate functions:", str(error))[0]
    return shorten(" ".join(text.split()), limits.ERROR_CHARS)


if __name__ == "__main__":
    main()
