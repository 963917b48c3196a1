"""Keep text from acting as Markdown."""

import re

from patternbench.report.text import plain

# Inline marks, the start of a list, and what GitHub would make a link or an emoji.
_MARKUP = re.compile(r"[\\`*_\[\]<>|$~&#!]|^[-+](?=.)|(?<=^\d)[.)] |(?<=www)\.|:(?=//|[\w+-]+:)")


def escape(text: str) -> str:
    # A backslash does not stop GitHub from notifying whoever an @ names. A word joiner does.
    return _MARKUP.sub(r"\\\g<0>", plain(text)).replace("@", "@\u2060")
