"""Tools that search and read a folder of documents, in English or Chinese."""

import hashlib
import re
import sqlite3
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from langchain_core.tools import BaseTool
from opencc import OpenCC  # type: ignore[import-untyped,unused-ignore]

from patternbench.tools.documents.read import read_folders
from patternbench.tools.functions import as_tools
from patternbench.tools.search import STOP_WORDS

# Three passages, or three pages, fit in one observation.
PAGE_CHARS, RESULTS, PAGES_READ = 1000, 3, 3
QUERY_TERMS = 64
HAN = re.compile("[\u3400-\u9fff]+")


class Documents:
    """The index is SQLite's FTS5, which ranks by BM25 and stems English."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._lock = threading.Lock()
        self._index = sqlite3.connect(":memory:", check_same_thread=False)
        self._index.execute(
            "CREATE VIRTUAL TABLE pages USING fts5(name, text, content='', "
            "tokenize='porter unicode61')"
        )
        self._pages: dict[str, list[str]] = {}
        self._places: list[tuple[str, int]] = []
        digest = hashlib.sha256()
        for name, text in read_folders(folders):
            digest.update(f"{name}\0{text}\0".encode())
            self._pages[name] = list(_split(text))
            for number, page in enumerate(self._pages[name], 1):
                row = len(self._places), _terms(name), _terms(page)
                self._index.execute("INSERT INTO pages(rowid, name, text) VALUES (?, ?, ?)", row)
                self._places.append((name, number))
        self._index.commit()
        self.hash = digest.hexdigest()[:16]

    def tools(self) -> list[BaseTool]:
        return [*as_tools(self.search_docs), *as_tools(self.read_doc)]

    def search_docs(self, query: str) -> str:
        """Search the documents by keywords, and get the passages that match best."""
        words = dict.fromkeys(re.findall(r"[^\W_]+", _terms(query)))
        wanted = [word for word in words if word not in STOP_WORDS] or list(words)
        # One Chinese character is the start of a pair.
        terms = [f'"{w}"*' if len(w) == 1 and HAN.match(w) else f'"{w}"' for w in wanted]
        with self._lock:
            found = self._index.execute(
                "SELECT rowid FROM pages WHERE pages MATCH ? ORDER BY "
                "bm25(pages, 2, 1), rowid LIMIT ?",
                [" OR ".join(terms[:QUERY_TERMS]) or '""', RESULTS],
            ).fetchall()
        passages = (self._show(*self._places[place]) for (place,) in found)
        return "\n\n".join(passages) or "No document matches. Try other words."

    def read_doc(self, name: str, page: int = 1) -> str:
        """Read a document from one of its pages on."""
        if name not in self._pages:
            near = get_close_matches(name[:200], self._pages, cutoff=0.3)
            raise ValueError(
                f"There is no document {name!r}. Similar: {', '.join(near) or 'none'}."
            )
        if not 1 <= page <= len(self._pages[name]):
            raise ValueError(f"{name} has pages 1 to {len(self._pages[name])}.")
        return self._show(name, page, PAGES_READ)

    def _show(self, name: str, first: int, count: int = 1) -> str:
        pages = self._pages[name]
        shown = enumerate(pages[first - 1 : first - 1 + count], first)
        return "\n".join(f"[{name}, page {n} of {len(pages)}]\n{text}" for n, text in shown)


def _split(text: str) -> Iterator[str]:
    """Cut a text into pages, at a heading, a line or a sentence where there is one."""
    start = 0
    while len(text) - start > PAGE_CHARS:
        low, high = start + PAGE_CHARS // 3, start + PAGE_CHARS
        cuts = (text.rfind(mark, low, high) + 1 for mark in ("\n#", "\n", "。", ". ", " "))
        end = next(filter(None, cuts), high)
        yield text[start:end].strip()
        start = end
    yield text[start:].strip()


def _terms(text: str) -> str:
    """Fold a text for the index. Chinese has no spaces, so each pair of characters is a word."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = text.translate({ord(char): _simplified(char) for char in set(text) if HAN.match(char)})
    return HAN.sub(lambda run: f" {' '.join(map(str.__add__, run[0], run[0][1:] + ' '))} ", text)


@cache
def _simplified(char: str) -> str:
    return str(_converter().convert(char))


@cache
def _converter() -> OpenCC:
    return OpenCC("t2s")
