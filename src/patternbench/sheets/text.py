"""Turn a file's bytes into text."""

import logging
import re
from io import BytesIO
from itertools import islice
from pathlib import Path

import chardet

from patternbench.errors import InputError
from patternbench.files import naming

log = logging.getLogger(__name__)

# The fewer the candidates, the better the guess on a short file.
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# By chardet's name: the codec that Windows saves with, and the name that people know.
LEGACY = {
    "cp1252": ("cp1252", "Windows-1252"),
    "big5hkscs": ("cp950", "Big5"),
    "gb18030": ("gb18030", "GBK"),
}


def decode(path: Path) -> str:
    with naming(path):
        data = path.read_bytes()
    # Lines of plain ASCII say nothing of the encoding, and would drown out those that do.
    telling = (line for line in BytesIO(data) if not line.isascii() or b"\0" in line)
    guess = chardet.detect(
        b"".join(islice(telling, 1000)), include_encodings=[*UNICODE, *LEGACY], compat_names=False
    )["encoding"]
    if guess is None:
        raise InputError(f"{path}: not text. Is {path.suffix} the right ending for this file?")
    codec, legacy = LEGACY.get(guess, (guess, ""))
    try:
        text = data.decode(codec)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: unknown encoding. Save it as UTF-8.") from error
    # Such a file does not say what it is, so the user gets to see the guess.
    if legacy and (sample := re.search(r"[^\x00-\x7f].{0,15}", text)):
        shown = sample[0].strip()
        log.warning(f"{path}: read as {legacy}. If {shown!r} looks wrong, save it as UTF-8.")
    return text
