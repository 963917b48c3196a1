"""How alike two questions are. Character trigrams need no model, and no spaces between words."""

import re
import unicodedata
from functools import lru_cache


def bare(text: str) -> str:
    """Return the letters and numbers of a text, in one case and one width."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(re.findall(r"-?\d+(?:\.\d+)?|[^\W\d_]+", folded)) or folded


def similarity(one: str, other: str) -> float:
    """Return the share of their trigrams that both texts have, from 0 to 1."""
    ours, theirs = _trigrams(one), _trigrams(other)
    return len(ours & theirs) / len(ours | theirs)


@lru_cache(maxsize=8192)
def _trigrams(text: str) -> frozenset[str]:
    padded = f"  {bare(text)} "
    return frozenset(padded[start : start + 3] for start in range(len(padded) - 2))
