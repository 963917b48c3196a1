from pathlib import Path

from patternbench.tools.search import Index, read_pages

_index = Index(read_pages(Path(__file__).with_name("paragraphs.jsonl")))


def search(query: str) -> str:
    """Find one Wikipedia page by its title or a few keywords, and read its start."""
    return _index.search(query)


def lookup(title: str, keyword: str) -> str:
    """Read the sentences of a page that contain a keyword."""
    return _index.lookup(title, keyword)
