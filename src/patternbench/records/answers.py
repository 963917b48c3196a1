"""How an arm is asked to mark its answer, and how the marked answer is found again."""

import re

from patternbench.records.episode import EpisodeRecord, split_thinking

# One text for all tasks, or one for each language.
AnswerFormat = str | dict[str, str]

# The Chinese has only characters that both scripts share.
DEFAULT_FORMAT = {
    "en": 'End your reply with a line "Answer: " and only the answer, such as a name or a number. '
    'If it cannot be found out, answer "unknown".',
    "zh": "回答的末行用「答案：」起首，只放答案本身。查不到就答「不知道」。",
}
# What a stored run asked for if its manifest names no format.
UNMARKED_FORMAT = (
    "Keep your final answer short, such as a name or a number. "
    'If it cannot be found out, answer "unknown".'
)

_WORD = r"(?:final )?answer|(?:最[终終后後])?答案"
MARKER = re.compile(
    rf"(?:^[ \t>#-]{{0,8}}|(?<=[.!?] )|(?<=[。！？]))[*_`\"「]{{0,3}}"
    rf"(?:(?:{_WORD})[*_]{{0,3}} ?[:：]|【(?:{_WORD})】[:：]?)|<answer>",
    re.IGNORECASE | re.MULTILINE,
)
# A paragraph that takes the answer back, or goes on with its rows, is still part of it.
_END = (
    r"</answer>|(?<! is)(?<! are)(?<![是为為\s])[ \t]*\n[ \t]*\n(?!\s*(?:"
    r"(?:or|maybe|perhaps|actually|wait|correction|sorry|no(?=,))\b|或|也可能|更正|不[对對]"
    r"|[-*•|] |\d+\. |[^\n:|]{1,40}(?:: ?[$\d.,]+| \| [^\n]+)(?:\n|$)))"
)
_WRAPPED = re.compile(r'(\*\*|__|`|")((?:(?!\1).)+)\1([.。]?)', re.DOTALL)


def format_for(answer_format: AnswerFormat, question: str) -> str:
    if isinstance(answer_format, str):
        return answer_format
    return answer_format.get(language(question), answer_format.get("en", ""))


def language(question: str) -> str:
    """Return `zh` for Chinese, and `en` for anything else."""
    han, words = (len(re.findall(kind, question)) for kind in ("[\u3400-\u9fff]", "[A-Za-z]+"))
    return "zh" if han and han >= words and not re.search("[\u3040-\u30ff]", question) else "en"


def marked(answer: str, answer_format: str) -> str:
    """Put the marker that `answer_format` asks for, if any, before a bare answer of one line."""
    # In lower case it is a part of a sentence, as in "Format your answer: one word".
    found = re.findall(rf"(?i)(?:{_WORD})[:：]", answer_format)
    marker = next((one for one in found if not one.islower()), None)
    if not marker or "\n" in answer or MARKER.search(answer):
        return answer
    return f"{marker} {answer}" if marker.endswith(":") else f"{marker}{answer}"


def unmarked(reply: str) -> str:
    """Drop a plain marker that opens a reply, for a form that has a marker of its own."""
    return re.sub(rf"(?i)^(?:{_WORD})[:：]\s*(?=\S)", "", reply)


def final_answer(reply: str) -> str:
    """Return what follows the last `Answer:`, or the whole reply if nothing is marked."""
    _, reply = split_thinking(reply)
    *_, marker = None, *MARKER.finditer(reply)
    if not marker:
        return reply
    text = reply[marker.end() :].strip()
    # Emphasis that opened before the marker closes just after it, or after the answer.
    if opened := re.search(r'[*_`"「]+(?!.*[*_])', marker[0]):
        closing = opened[0][::-1].replace("「", "」")
        if not re.search(r"\w[*_]+ ?[:：]$", marker[0]):
            text = text.replace(closing, "", 1).strip()
    first_line, newline, rest = text.partition("\n")
    if first_line.rstrip().endswith((":", "：")):
        text = first_line + newline + rest.lstrip("\n")
    text = re.split(_END, text, maxsplit=1, flags=re.IGNORECASE)[0].strip()
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[2] + wrapped[3]
    return text or reply[: marker.start()].strip() or reply


def graded_text(record: EpisodeRecord) -> str:
    """Return what a judge or a person is shown. A rubric, or no key, needs the whole reply."""
    reply = split_thinking(record.answer or "")[1]
    return final_answer(reply) if record.expected and not record.rubric else reply


def names_marker(text: str) -> bool:
    """Say whether a user's own rule looks for a marker, and so needs the whole reply."""
    return bool(re.search(rf"(?i)(?:{_WORD})\S{{0,4}}[:：>】]", text))
