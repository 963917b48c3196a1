"""Tools that search and read a folder of documents."""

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
# What the next page repeats of one that had to end inside a word.
OVERLAP_CHARS = 100
HAN = re.compile("[\u3400-\u9fff]")
# Scripts with no space around each word: Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean.
UNSPACED = (
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff"
    "\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af]"
)
# Lines of these scripts wrap in the middle of a word.
UNSPACED_RUN = re.compile(rf"{UNSPACED}+(?:\n[ \t]*{UNSPACED}+)*")
# Where a page may end, best first.
PAGE_ENDS = [
    re.compile(rf"(?s).*{end}")
    for end in (
        r"\n(?=#)",
        rf"(?<!-)(?:(?<!{UNSPACED})\n|\n(?=[ \t]*(?!{UNSPACED})\S))",  # Not in a wrapped word.
        "。",
        r"\.(?= )",
        r"(?<!\s) ",
        r"(?:[，、；！？;]|,(?!\d))",
    )
]
# Soft hyphens, joiners, emoji selectors, and the optional vowels of Hebrew and Arabic.
IGNORED = re.compile("[\xad\u200c\u200d\u2060\ufe00-\ufe0f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652]")
# A word that is hyphenated at the end of a line. PDFium marks the place with one character.
HYPHENATED = re.compile(r"\b(\w+)(?:-\n[ \t]*|[\x02\ufffe])(\w+)")
COMPOUND = re.compile(r"[^\W_]+(?:[-‐‑–_./:@]+[^\W_]+)*")

_simplified = cache(OpenCC("t2s").convert)


class Documents:
    """The index is SQLite's FTS5, which ranks by BM25 and stems English."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._lock = threading.Lock()
        self._index = sqlite3.connect(":memory:", check_same_thread=False)
        self._index.execute(
            "CREATE VIRTUAL TABLE pages USING fts5(name, text, content='', "
            # Marks are the vowels of Hindi and Thai, so they must not end a word.
            "tokenize=\"porter unicode61 categories 'L* N* Co M*'\")"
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
        folded = _terms(query)
        words = dict.fromkeys(_words(folded))
        wanted = [word for word in words if word not in STOP_WORDS] or list(words)
        # One Chinese character is the start of a pair.
        terms = [f'"{w}"*' if re.fullmatch(UNSPACED, w) else f'"{w}"' for w in wanted]
        # A page with the whole of KX-12-40 comes before any that has only its parts.
        ids = [f'"{w}"' for w in COMPOUND.findall(folded) if _is_id(w)]
        with self._lock:
            found = self._index.execute(
                "SELECT rowid FROM pages WHERE pages MATCH ? ORDER BY "
                "rowid NOT IN (SELECT rowid FROM pages WHERE pages MATCH ?), "
                "bm25(pages, 2, 1), rowid LIMIT ?",
                [_any_of(ids + terms), _any_of(ids), RESULTS],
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


def _words(text: str) -> list[str]:
    return "".join(c if unicodedata.category(c)[0] in "LNM" else " " for c in text).split()


def _is_id(compound: str) -> bool:
    return not compound.isalnum() and bool(re.search(r"[\d_@]", compound))


def _any_of(terms: list[str]) -> str:
    return " OR ".join(terms[:QUERY_TERMS]) or '""'


def _split(text: str) -> Iterator[str]:
    """Cut a text into pages, at a heading, a line or a sentence where there is one."""
    start = 0
    while len(text) - start > PAGE_CHARS:
        low, high = start + PAGE_CHARS // 3, start + PAGE_CHARS
        cuts = (mark.match(text, low, high) for mark in PAGE_ENDS)
        cut = next(filter(None, cuts), None)
        yield text[start : cut.end() if cut else high].strip()
        start = cut.end() if cut else high - OVERLAP_CHARS
    yield text[start:].strip()


def _terms(text: str) -> str:
    """Fold a text for the index."""
    text = IGNORED.sub("", unicodedata.normalize("NFKC", text).casefold())
    text = text.translate({ord(char): _simplified(char) for char in set(text) if HAN.match(char)})
    text = UNSPACED_RUN.sub(_pairs, text)
    return " ".join([text, *map("".join, HYPHENATED.findall(text))])


def _pairs(run: re.Match[str]) -> str:
    """Where no space shows the words, each pair of characters counts as one."""
    chars = "".join(run[0].split())
    return f" {' '.join(map(str.__add__, chars, chars[1:] + ' '))} "
