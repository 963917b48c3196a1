"""Offline search over short pages, after the search and look-up of ReAct (Yao et al., 2023).

Neither keeps state, so calls may run in any order or at once.
"""

import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import bm25s  # type: ignore[import-untyped]
import numpy as np
from pydantic import BaseModel, ValidationError

from patternbench.errors import InputError, explain, read_text

SHOWN_CHARS = 600
OTHER_TITLES = 4
TITLE_WEIGHT = 3
STOP_WORDS = frozenset(bm25s.stopwords.STOPWORDS_EN) | {"what", "which", "who", "when", "where"}


class Page(BaseModel):
    title: str
    # Each carries the space before it, if it has one.
    sentences: list[str]

    def opening(self) -> str:
        return self._show(self.sentences, "use lookup")

    def find(self, keyword: str) -> str:
        """Return the sentences that share the most words with `keyword`."""
        wanted = set(_words(keyword))
        texts = map(_fold, self.sentences)
        # Part of a word counts, so that "direct" finds "directed".
        counts = [sum(word in text for word in wanted) for text in texts]
        most = max(counts, default=0)
        if wanted and not most:
            return f"No sentence of {self.title} has {keyword!r}."
        found = [one for one, count in zip(self.sentences, counts, strict=True) if count == most]
        return self._show([f" {one.strip()}" for one in found], "use another keyword")

    def _show(self, sentences: Sequence[str], advice: str) -> str:
        text = ""
        for shown, sentence in enumerate(sentences):
            if text and len(text) + len(sentence) > SHOWN_CHARS:
                text += f" [{len(sentences) - shown} more: {advice}]"
                break
            text += sentence
        return f"{self.title}: {text.strip()}"


class Index:
    """Built at once, so that building counts toward no episode's latency."""

    def __init__(self, pages: Iterable[Page]) -> None:
        self._pages = sorted(pages, key=lambda page: page.title)
        self._titles = {_fold(page.title): page for page in self._pages}
        self._exact = {page.title: page for page in self._pages}
        self._ranker = bm25s.BM25()
        self._ranker.index(
            [_words(p.title) * TITLE_WEIGHT + _words("".join(p.sentences)) for p in self._pages],
            show_progress=False,
        )

    def search(self, query: str) -> str:
        """Return the start of the page with this title, or else the best match, and more titles."""
        ranked = self._rank(query)
        best = self._titled(query) or next(iter(ranked), None)
        if best is None:
            return "No page matches. Try other words."
        others = [page.title for page in ranked if page is not best][:OTHER_TITLES]
        return best.opening() + (f"\nOther pages: {'; '.join(others)}" if others else "")

    def lookup(self, title: str, keyword: str) -> str:
        if page := self._titled(title):
            return page.find(keyword)
        similar = "; ".join(page.title for page in self._rank(title)) or "none"
        return f"No page has the title {title!r}. Similar: {similar}"

    def _titled(self, title: str) -> Page | None:
        bare = title.strip("\"'[] ")
        return (
            self._exact.get(title)
            or self._titles.get(_fold(title))
            or self._titles.get(_fold(bare))
        )

    def _rank(self, query: str) -> list[Page]:
        if not (words := sorted(set(_words(query)))):
            return []
        scores = self._ranker.get_scores(words)
        matches = np.flatnonzero(scores)
        # A stable sort settles ties by title, which the library's own top-k does not.
        order = matches[np.argsort(-scores[matches], kind="stable")]
        return [self._pages[place] for place in order[: OTHER_TITLES + 1]]


def read_pages(path: Path) -> list[Page]:
    """Read a file with one `{"title": ..., "sentences": [...]}` on each line."""
    pages = []
    # Not `splitlines`, which also breaks at characters that JSON allows inside a string.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            pages += [Page.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise InputError(f"{path}, line {number}: {explain(error)}") from error
    if not pages:
        raise InputError(f"{path}: no pages")
    return pages


def _fold(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold().strip()


def _words(text: str) -> list[str]:
    # Interned, since a large pool repeats the same words millions of times.
    return [sys.intern(word) for word in re.findall(r"\w+", _fold(text)) if word not in STOP_WORDS]
