"""Index 5,000 pages of text. Peak memory is printed with `pytest -s`."""

import random
import resource

import pytest

from patternbench.tools.documents import Documents

PAGES = 5000


def page(rng, language):
    if language == "zh":
        return "。\n".join(
            "".join(chr(0x4E00 + rng.randrange(3000)) for _ in range(40)) for _ in range(40)
        )
    return ".\n".join(
        " ".join(f"word{rng.randrange(50_000)}" for _ in range(10)) for _ in range(35)
    )


@pytest.mark.parametrize("language", ["en", "zh"])
def test_indexing(benchmark, tmp_path, language):
    rng = random.Random(0)
    for number in range(PAGES):
        (tmp_path / f"{number}.md").write_text(page(rng, language), encoding="utf-8")
    documents = benchmark.pedantic(Documents, args=([tmp_path],), rounds=1)
    assert documents.search_docs(documents.read_doc("7.md")[30:90]).startswith("[7.md")
    print(f"\npeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")
