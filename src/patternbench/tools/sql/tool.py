"""The `sql` tool as an episode has it."""

from collections.abc import Callable

from langchain_core.tools import StructuredTool

from patternbench.tools.sql.limits import QueryError


class SqlTool(StructuredTool):
    """Also gives a grader whole results, from the same tables and under the same limits."""

    rows: Callable[[str], list[list[str]]]

    def rows_or_none(self, query: str) -> list[list[str]] | None:
        try:
            return self.rows(query)
        except QueryError:
            return None
