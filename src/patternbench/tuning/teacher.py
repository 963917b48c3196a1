"""Have a teacher, which is a larger model, rewrite prompts from failed traces."""

import json
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, Literal

from pydantic import BaseModel, create_model

from patternbench.analysis.reference import departure
from patternbench.base.threads import run_to_end
from patternbench.episode.failures import InvalidOutput
from patternbench.episode.prompts import RolePrompt
from patternbench.episode.schemas import read_shape, schema_of
from patternbench.errors import InputError
from patternbench.executors.models import LoadedModels
from patternbench.records.episode import (
    Call,
    EpisodeRecord,
    Message,
    Reply,
    Request,
    ToolStep,
    split_thinking,
)
from patternbench.runner.scheduler import time_limit
from patternbench.servers import chat
from patternbench.tuning.trials import Trials

PROMPT = """\
You improve the system prompts and tool descriptions of an agent that runs on a small language \
model. You get them as JSON, with some episodes in which the agent failed.
First name the mistake that the episodes share. Then rewrite only the prompts and descriptions \
that would prevent it. Write each in full, in a few plain sentences, and keep every {field} in \
braces that it has. State general rules, with no question, name or answer of these episodes."""

REPLY_TOKENS = 2048
# Of one episode, so that a few fit in the default context.
MOST_STEPS, STEP_CHARS = 10, 250


class Rewrite(BaseModel):
    """The texts that a teacher changed, by role and by tool."""

    prompts: dict[str, str] = {}
    tool_descriptions: dict[str, str] = {}


def rewrite_request(texts: Rewrite, failures: Sequence[EpisodeRecord]) -> Request:
    case = texts.model_dump() | {"failed_episodes": list(map(_trace, failures))}
    messages = [
        Message(role="system", content=PROMPT),
        Message(role="user", content=json.dumps(case, ensure_ascii=False, indent=1)),
    ]
    shape = schema_of(_shape(texts))
    return Request(role="teacher", messages=messages, format=shape, max_tokens=REPLY_TOKENS)


def _trace(record: EpisodeRecord) -> dict[str, Any]:
    steps = [
        f"{Call(tool=step.tool, arguments=step.arguments)} -> {step.content}"
        if isinstance(step, ToolStep)
        else f"{step.role}: {step.content}"
        for step in record.steps
        if step.content or isinstance(step, ToolStep)
    ]
    shown = {
        "question": "\n".join([record.question, *record.follow_ups]),
        "ending": record.error or record.answer,
        "expected": record.expected or record.rubric,
        "against_the_reference": departure(record),
    }
    cut = {name: text[: 2 * STEP_CHARS] for name, text in shown.items() if text}
    return cut | {"steps": [step[:STEP_CHARS] for step in steps[:MOST_STEPS]]}


def _shape(texts: Rewrite) -> type[BaseModel]:
    names: Any = Literal[*texts.prompts, *texts.tool_descriptions]
    change = create_model("Change", role_or_tool=(names, ...), new_text=(str, ...))
    return create_model("Reply", mistake=(str, ...), changes=(list[change], ...))


def read_rewrite(reply: str, texts: Rewrite) -> Rewrite:
    """Keep what differs from `texts`. A prompt that has lost one of its fields is left out."""
    found = Rewrite()
    with suppress(InvalidOutput):
        for change in read_shape(_shape(texts), split_thinking(reply)[1]).model_dump()["changes"]:
            name, text = change["role_or_tool"], change["new_text"].strip()
            if name in texts.prompts:
                with suppress(InputError):
                    RolePrompt(texts.prompts[name], text).check()
                    found.prompts[name] = text
            elif text:
                found.tool_descriptions[name] = text
    return Rewrite(**{name: _changed(new, getattr(texts, name)) for name, new in found})


def _changed(new: Mapping[str, str], old: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in new.items() if text != old[name].strip()}


def ask(teacher: Trials, request: Request, seconds: float) -> Reply | None:
    """Return None if time is up first."""
    job, servers, manifest = teacher.connection
    models, arm = LoadedModels(servers[0], job), manifest.plans[0].arms[0]

    async def send() -> Reply | None:
        async with aclosing(servers[0]), time_limit(seconds):
            await models.load(arm, lambda event: None)
            return await chat.with_retries(models.backend(arm), request)
        return None

    return run_to_end(send())
