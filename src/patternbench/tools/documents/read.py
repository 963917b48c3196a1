"""Read the text of the Markdown, text, HTML and PDF files in a folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pypdfium2  # type: ignore[import-untyped]
from selectolax.lexbor import LexborHTMLParser

from patternbench.base.sheets import decode
from patternbench.errors import InputError, check_size

log = logging.getLogger(__name__)

TEXT, HTML = (".md", ".markdown", ".mdx", ".txt", ".rst"), (".html", ".htm")
BLOCKS = "p, div, li, tr, br, h1, h2, h3, h4, h5, h6, pre, section, title, dt, dd"
MOST_CHARS = 100_000_000
MOST_NAMED = 20


class Document(NamedTuple):
    name: str
    text: str


def read_folders(folders: Sequence[Path]) -> Iterator[Document]:
    """Yield each document, and then name the files that were skipped."""
    chars = 0
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder}: not a folder")
        skipped: dict[str, list[str]] = {}
        before = chars
        for path in _files(folder):
            name = path.relative_to(folder).as_posix().encode(errors="replace").decode()
            try:
                text = _read(path)
            except InputError as error:
                skipped.setdefault(str(error).removeprefix(str(path)).lstrip(":, "), []).append(
                    name
                )
                continue
            if (chars := chars + len(text)) > MOST_CHARS:
                raise InputError(f"{folder}: over the limit of {MOST_CHARS:,} characters of text")
            yield Document(f"{folder.resolve().name}/{name}" if folders[1:] else name, text)
        for reason, names in skipped.items():
            more = f", and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else ""
            log.warning(
                f"{folder}: skipped {', '.join(map(repr, names[:MOST_NAMED]))}{more}: {reason}"
            )
        if chars == before:
            raise InputError(f"{folder}: no Markdown, text, HTML or PDF file has any text")


def _files(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        p for p in found if not any(part[0] == "." for part in p.relative_to(folder).parts)
    )


def _read(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix not in (*TEXT, *HTML, ".pdf"):
        raise InputError("not Markdown, text, HTML or PDF")
    check_size(path)
    text = _pdf(path) if suffix == ".pdf" else decode(path)
    lines = (_html(text) if suffix in HTML else text).splitlines()
    if not (text := "\n".join(line.rstrip() for line in lines if line.strip())):
        raise InputError("no text; a scan needs OCR first" if suffix == ".pdf" else "no text")
    return text.replace("\0", "").encode(errors="replace").decode()


def _pdf(path: Path) -> str:
    try:
        with closing(pypdfium2.PdfDocument(path)) as document:
            pages = []
            for page in document:
                with closing(page), closing(page.get_textpage()) as text:
                    pages.append(text.get_text_bounded())
            return "\n".join(pages)
    except (pypdfium2.PdfiumError, OSError) as error:
        raise InputError("a PDF that is damaged or needs a password") from error


def _html(source: str) -> str:
    tree = LexborHTMLParser(source)
    tree.strip_tags(["script", "style", "template", "svg"])
    for selector, separator in ((BLOCKS, "\n"), ("td, th", " | ")):
        for node in tree.css(selector):
            node.insert_after(separator)
    return tree.root.text() if tree.root else ""
