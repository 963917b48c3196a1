"""Read the text of the Markdown, text, HTML, PDF and Word files in a folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import docx
import pypdfium2  # type: ignore[import-untyped]
from docx.oxml.parser import parse_xml
from selectolax.lexbor import LexborHTMLParser

from patternbench.base.sheets import decode
from patternbench.errors import MAX_BYTES, InputError, check_size

log = logging.getLogger(__name__)

TEXT, HTML = (".md", ".markdown", ".mdx", ".txt", ".rst"), (".html", ".htm")
BLOCKS = "p, div, li, tr, br, h1, h2, h3, h4, h5, h6, pre, section, title, dt, dd"
KINDS = "Markdown, text, HTML, PDF or Word (.docx)"
# By a Word element's tag, the text that follows its content.
WORD_ENDINGS = {"p": "\n", "tr": "\n", "br": "\n", "cr": "\n", "tab": "\t", "noBreakHyphen": "-"}
# Tracked deletions, the second copy of a text box, and a paragraph's tab stops.
WORD_UNSEEN = ("del", "moveFrom", "Fallback", "pPr")
WORD_MARGINS = (".header+xml", ".footer+xml", ".footnotes+xml", ".endnotes+xml")
MOST_CHARS = 100_000_000
MOST_NAMED = 20


def read_folders(folders: Sequence[Path]) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each document, and then name the files that were skipped."""
    chars = 0
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder}: not a folder")
        skipped: dict[str, list[str]] = {}
        before = chars
        prefix = _prefix(folder, folders)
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
            yield prefix + name, text
        for reason, names in skipped.items():
            more = f", and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else ""
            log.warning(
                f"{folder}: skipped {', '.join(map(repr, names[:MOST_NAMED]))}{more}: {reason}"
            )
        if chars == before:
            raise InputError(f"{folder}: no {KINDS} file has any text")


def _prefix(folder: Path, folders: Sequence[Path]) -> str:
    """Return as much of the end of a folder's path as tells it from the other folders."""
    own = folder.resolve().parts
    others = [other.resolve().parts for other in folders if other != folder]
    depth = 1 if others else 0
    while depth < len(own) and any(other[-depth:] == own[-depth:] for other in others):
        depth += 1
    return "".join(f"{part}/" for part in own[len(own) - depth :])


def _files(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        p for p in found if not any(part[0] == "." for part in p.relative_to(folder).parts)
    )


def _read(path: Path) -> str:
    suffix = path.suffix.lower()
    readers = {".pdf": _pdf, ".docx": _word} | dict.fromkeys(TEXT + HTML, decode)
    if suffix not in readers:
        raise InputError(f"not {KINDS}")
    check_size(path)
    text = readers[suffix](path)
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


def _word(path: Path) -> str:
    try:
        with ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise InputError(f"over {MAX_BYTES // 2**20} MiB when unpacked")
        body = docx.Document(str(path)).part
        margins = [p for p in body.package.iter_parts() if p.content_type.endswith(WORD_MARGINS)]
        return "".join(_word_text(parse_xml(part.blob)) for part in [body, *margins])
    except InputError:
        raise
    except Exception as error:  # A damaged file can raise nearly anything.
        raise InputError("a Word file that is damaged or needs a password") from error


def _word_text(element: Any) -> str:
    """The library's own `text` leaves out tracked insertions, form fields and text boxes."""
    tag = str(element.tag).rpartition("}")[2]
    if tag in WORD_UNSEEN:
        return ""
    text = (element.text or "") if tag == "t" else "".join(map(_word_text, element))
    return " ".join(text.split()) + " | " if tag == "tc" else text + WORD_ENDINGS.get(tag, "")


def _html(source: str) -> str:
    tree = LexborHTMLParser(source)
    tree.strip_tags(["script", "style", "template", "svg"])
    for selector, separator in ((BLOCKS, "\n"), ("td, th", " | ")):
        for node in tree.css(selector):
            node.insert_after(separator)
    return tree.root.text() if tree.root else ""
