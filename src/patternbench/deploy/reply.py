"""`AgentReply`, and which of a model's tokens an end user may read before the episode is over."""

import re
from typing import NamedTuple, Self

from patternbench.episode.thoughts import LABEL
from patternbench.records.answers import MARKER, final_answer
from patternbench.records.episode import LAST_CALL_ROLE, EpisodeRecord, Request, Step

# The built-in patterns' answering roles whose words no judge, vote or later attempt replaces.
FINAL_ROLES = ("agent", "answerer", "solver", "supervisor")
# What may begin a tool call or thinking that the server has left in the text.
MARKUP = re.compile(r"[<{]|\[(?![^A-Z])")
# The first words of a reply, while they may yet turn out to be a label.
LABELS = ("answer", "finalanswer", "thought", "答案", "最终答案", "最終答案", "思考")
SECOND_SENTENCE = re.compile(r"(?:[.!?]\s|[。！？\n])\s*\w")


class Token(NamedTuple):
    """A piece of a model's reply, as it arrives."""

    role: str
    text: str


class AgentReply(str):
    """An agent's reply, or a piece of one in a stream. The pieces add up to the reply."""

    # Of a whole reply, and of the last piece: the marked answer, and the episode.
    value: str | None = None
    record: EpisodeRecord | None = None
    # Of a piece: the step that has just ended, or the model's raw token, whatever its role.
    step: Step | None = None
    token: Token | None = None

    @classmethod
    def of(cls, text: str, **attributes: object) -> Self:
        made = cls(text)
        vars(made).update(attributes)
        return made

    def __add__(self, other: str) -> str:
        if isinstance(other, AgentReply):
            return self.of(f"{self}{other}", value=other.value, record=other.record)
        return str(self) + other


def readable(reply: str) -> str:
    """Return the whole reply, but no label if the marked answer is all there is."""
    return final_answer(reply) if MARKER.match(reply) and "\n" not in reply else reply


class ShownText:
    """Passes on the tokens that are most likely the reply, and holds back the rest."""

    def __init__(self, answering_role: str | None) -> None:
        self._roles = {LAST_CALL_ROLE, *({answering_role} & {*FINAL_ROLES})}
        self._is_reply = self._may_call = False
        # The text of the model call under way, and what was last shown.
        self._written = self._shown = ""

    def begin(self, request: Request) -> None:
        # The `json` protocol sets a format, and the `text` protocol a stop word.
        self._is_reply = request.role in self._roles and not (request.format or request.stop)
        self._may_call, self._written = bool(request.tools), ""

    def add(self, token: str) -> str:
        """Return what can be shown now that this token has come."""
        if not self._is_reply:
            return ""
        self._written += token
        text = MARKUP.split(self._written, maxsplit=1)[0].strip()
        letters = re.sub(r"[\W_]", "", text).lower()
        if MARKER.match(text) or LABEL.match(text) or any(w.startswith(letters) for w in LABELS):
            return ""
        # One sentence may be the thought before a tool call.
        if self._may_call and not SECOND_SENTENCE.search(text):
            return ""
        return "" if self._shown.startswith(text) else self.rest_of(text)

    def rest_of(self, text: str) -> str:
        """Return what is not yet shown. What follows other words starts a new paragraph."""
        shown, self._shown = self._shown, text
        return text.removeprefix(shown) if text.startswith(shown) else f"\n\n{text}"
