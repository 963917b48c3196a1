"""HotpotQA (Yang et al., 2018): two-hop questions, with search over everyone's paragraphs."""

import html
import re
from pathlib import Path
from typing import Any, Self

from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

from patternbench.records.episode import Call
from patternbench.records.task import Task
from patternbench.suite.authoring import call
from patternbench.suite.importers.download import Draft, Text, read_records
from patternbench.tools.search import Page

FILES = ("hotpot_dev_distractor*.json", "distractor/validation-*.parquet", "validation-*.parquet")
SHAPES = {"bridge": ["chain"], "comparison": ["fan-out"]}


class HotpotQA(BaseModel):
    id: Text = Field(validation_alias=AliasChoices("_id", "id"))
    question: Text
    answer: Text
    type: str = ""
    supporting_facts: list[tuple[str, int]]
    context: list[tuple[str, list[str]]]

    @field_validator("supporting_facts", "context", mode="before")
    @classmethod
    def _as_pairs(cls, value: Any) -> Any:
        """Pair up the two parallel lists that Hugging Face's export holds."""
        if not isinstance(value, dict):
            return value
        titles, others = value.get("title"), value.get("sent_id", value.get("sentences"))
        if not (isinstance(titles, list) and isinstance(others, list)):
            return value
        return list(zip(titles, others, strict=True))

    @model_validator(mode="after")
    def _is_answerable(self) -> Self:
        if not self.supporting_facts:
            raise ValueError("it has no supporting facts")
        if absent := dict(self.supporting_facts).keys() - dict(self.context).keys():
            raise ValueError(
                f"its paragraphs lack {min(absent)!r}, which the answer needs. "
                "Import the distractor setting, not fullwiki"
            )
        return self


def convert(path: Path) -> Draft:
    rows = read_records(path, HotpotQA)
    # Where a title comes with two texts, one that an answer depends on wins.
    texts = {title: sentences for row in rows for title, sentences in row.context}
    texts |= {title: dict(row.context)[title] for row in rows for title, _ in row.supporting_facts}
    pages = {title: Page(title=html.unescape(title), sentences=texts[title]) for title in texts}
    tasks = [
        Task(
            id=row.id,
            question=row.question,
            answer=row.answer,
            tags=SHAPES.get(row.type, []),
            reference=_reference(row, pages),
        )
        for row in rows
    ]
    lines = "".join(pages[title].model_dump_json() + "\n" for title in sorted(pages))
    return Draft(tasks, {"paragraphs.jsonl": lines})


def _reference(row: HotpotQA, pages: dict[str, Page]) -> list[Call]:
    """Return a search for each supporting page, and a look-up for each fact not yet shown."""
    calls = []
    shown: dict[str, str] = {}
    for title, place in row.supporting_facts:
        page = pages[title]
        if title not in shown:
            calls.append(call("search", query=page.title))
            shown[title] = page.opening()
        # A few published facts point past the end of their paragraph.
        fact = "".join(page.sentences[place : place + 1]).strip()
        if fact not in shown[title]:
            words = sorted(re.findall(r"\w+", fact), key=len, reverse=True)
            keyword = next((word for word in words if fact in page.find(word)), fact)
            calls.append(call("lookup", title=page.title, keyword=keyword))
            shown[title] += page.find(keyword)
    return calls
