"""A reply as the rules read it: its clauses, its values, and the words that it adds.

Apart from an abstention or a plain denial, a listed word only ever makes a rule unsure.
"""

import re
from bisect import bisect_right
from functools import cached_property

from patternbench.graders.auto import numbers, values
from patternbench.graders.auto.text import ALNUM, HAN, Mention, Span, cue, fold

_NOT = r"(?:not|never|cannot|unable to|no way to|impossible to|failed to|\w{2,6}n't)"
_FILL = r"(?: (?:be|been|able|to|possible|currently|really|seem|appear|\w{3,12}ly)){0,3}"
IGNORANCE = cue(
    rf"{_NOT}{_FILL} (?:know|known|sure|certain|determined?|tell|say|answer(?:ed)?|identif\w+"
    r"|provided?|retrieved?|confirm(?:ed)?|calculated?|computed?|access)"
    r"|unknown|unknowable|unclear|unsure|unanswerable|undetermined|no (?:idea|clue|answer)"
    r"|(?:no|insufficient|not enough|not sufficient) (?:information|data)"
    r"|(?:not|\w{2,6}n't) (?:have|contain|include) (?:\w+ ){0,3}(?:information|data|access)",
    r"不知|未知|不清楚|不确定|不晓得|不详|无从|(?:资料|信息|资讯|数据)不足|没有(?:足够|答案)"
    r"|(?:无法|不能|没办法|没法|未能)[^,。\n]{0,12}?(?:确定|确认|得知|知道|判断|回答|提供|计算|取得|获取)",
)
_THING = (
    r"(?:records?|results?|match(?:es)?|entry|entries|listing|mention|person|one|employee|contact"
    r"|phone|number)"
)
_ABSENCE = cue(
    rf"{_NOT}{_FILL} (?:find|found|located?|exists?|listed|available|recorded|specified|mentioned"
    r"|present|on (?:file|record)|(?:in|see) (?:the |our |this |any )?(?:\w+ )?"
    r"(?:directory|database|table|data|records?|list|system))"
    rf"|no (?:such|matching)|(?:no|(?:not|\w{{2,6}}n't) (?:have|contain) (?:an?|any)) {_THING}"
    r"|no (?:[\w'-]{1,20} ){1,6}(?:found|listed|available|exists?|named|called|recorded|on file)"
    r"|nobody|nothing (?:was )?found|n/a|unavailable|non-?existent",
    r"查无|[找查搜]不到|查询不到|不存在|无此|(?:没有?|未能?|无法)(?:找到|查到|查询|列出|提供|收录)"
    r"|(?:没有|无)[^,。\n]{0,12}?(?:这个人|这位|此人|该人|[记纪]录|资料|信息|资讯|数据|名为|叫)"
    r"|不在[^,。\n]{0,8}?(?:通讯录|名单|名录|目录|资料|数据|表)",
)
NEGATION = cue(r"not?|never|neither|nor|none|cannot|without|\w{2,6}n't", "不(?!过)|没|未|无|非")
OR = cue("or|versus|vs", "或|还是")
GUESS = cue(
    "maybe|perhaps|possibly|guess|might|may(?= [a-z])|could|if|whether|assum\\w+",
    "可能|也许|或许|猜|如果|是否",
)
# Words with which a reply turns against what it has said.
TURN = cue("but|however|actually|wait|correction|instead|now", "但|不过|然而|其实|更正|现在?已")
VERB = cue("is|are|was|were|has|have|had", "是|为|有")
_RETRACTION = rf"^\W*(?:{TURN}|{OR}|no,)|{GUESS}|{cue('actually|wait|correction', '其实|更正')}"
_COMPARISON = cue(
    "than|except|besides|unlike|behind|ahead of|followed by|yet to|at least|at most|up to",
    "除了|其次|[高低大小多少]于|超过|至少|至多|以[上下内]|比(?![例率分赛])",
)
_DENIAL = (
    cue(r"not|never|no longer|non|\w{2,6}n't", "不是|并非|而非|不在|不为|不等于")
    + r"(?: (?:be|been|yet|an?|the|in|on|at)){0,3}[ \"'$-]{0,3}$"
)
_STOP_WORDS = """a an the is are was were be been am do does did has have had of in on at to for as
    from by with and what which who whom whose when where how many much it its this that there these
    s i their his her they he she we you your my our can will would answer called named known name
    also only just both yes sure ok mr mrs ms miss dr prof sir
    的 是 为 了 吗 呢 有 在 于 多 少 几 什 么 哪 谁 请 问 他 她 它 我 你 您 这 那 个 位 叫 就 答 案
    和 与 及 共"""
STOP_WORDS = frozenset(_STOP_WORDS.split())

# An initial or a title does not end a sentence.
SENTENCE_END = (
    r"[。!?\n]|(?<!\b[A-Z])(?<!\b[DMJS]r)(?<!\b(?:St|Ms|Mt|No))(?<!\bMrs)\.(?=[\"')]* |$)"
)
CLAUSE_END = rf"{SENTENCE_END}|(?<!\d),|,(?!\d)|[;—()]| - "
# "The answer is" where it opens a clause, and so is not denied or one of two.
_MARKER = (
    r"""(?:^|[.,;:!?。{] ?|\b(?:so|thus|therefore|hence) |所以|因此|(?=\banswer"? ?:))"?"""
    r"(?:(?:(?:the|my|final|correct) ){0,3}answer(?: to (?:the|your) question)?"
    r'(?: is:?| would be|"? ?[:=])|(?:最终|正确)?(?:答案|答|结论) ?(?:[是为]:?|:))\s*(?=\S)'
    r"|^a: (?=\S)|^#### (?=[-$\d])"
)
_SO = cue(r"so(?! far)|therefore|thus|hence|in conclusion", "所以|因此|综上|由此")
# How far from a value its clause is read. This keeps the time linear in a reply's length.
REACH = 300


def abstains(text: str) -> bool:
    return bool(re.search(f"{IGNORANCE}|{_ABSENCE}", text))


def keywords(text: str) -> list[str]:
    """Return the stems of the words that carry meaning. Each Chinese character is a word."""
    words = re.findall(f"{ALNUM}+|[{HAN}\u3040-\u30ff]", text.lower())
    return [
        re.sub(r"(?<=[a-z]{3})(?:ing|ed|es|s|e)$", "", word)
        for word in words
        if word not in STOP_WORDS
    ]


def length(words: list[str]) -> float:
    """Count words, taking two Chinese characters for one."""
    return sum(1 if re.match(ALNUM, word) else 0.5 for word in words)


class Reply:
    """Folded text, and the folded question that it answers."""

    def __init__(self, cased: str, question: str) -> None:
        self.cased, self.text = cased, cased.lower()
        self.question = question.lower()
        self.asked_unit = numbers.asked_unit(self.question)
        self._ends = {
            pattern: [0, *(match.end() for match in re.finditer(pattern, cased)), len(cased) + 1]
            for pattern in (SENTENCE_END, CLAUSE_END)
        }

    @classmethod
    def read(cls, answer: str, question: str) -> "Reply":
        """Fold a reply, and leave out its echo of the question."""
        answer, question = fold(answer), fold(question)
        if 0 < len(asked := question.rstrip("?.。 ")) < len(answer):
            echo = rf"(?<!\w){re.escape(asked)} ?(?:[?。\n]|\.(?!\d)|$)"
            answer = re.sub(echo, "", answer, flags=re.IGNORECASE)
        return cls(answer.strip(), question)

    def part(self, start: int, end: int | None = None) -> "Reply":
        return Reply(self.cased[start:end].strip(" ,\n"), self.question)

    @cached_property
    def marked(self) -> "Reply | None":
        """What follows the last "the answer is"."""
        ends = [match.end() for match in re.finditer(_MARKER, self.text, re.MULTILINE)]
        return self.part(ends[-1]) if ends else None

    @cached_property
    def conclusion(self) -> "Reply | None":
        """What follows a "so" in the last sentence."""
        last = self.sentence(Span(len(self.text.rstrip(".。!")) - 1, 0))
        ends = [match.end() for match in re.compile(_SO).finditer(self.text, last.start)]
        return self.part(ends[-1]) if ends and not self.in_brackets(Span(ends[-1], 0)) else None

    @cached_property
    def headline(self) -> "Reply | None":
        """A first line that is no sentence, if the rest is prose that does not take it back."""
        line, _, rest = self.text.partition("\n")
        is_prose = re.match(r"\s*(?:(?:\S+ ){3}.*[.!]|.{6,}[。!])", rest)
        if (
            is_prose
            and len(line) <= 80
            and not re.search(VERB, line)
            and not re.search(_RETRACTION, rest)
        ):
            return self.part(0, len(line))
        return None

    @cached_property
    def mentions(self) -> list[Mention]:
        return values.scan(self.text)

    @cached_property
    def _asked(self) -> set[object]:
        return {mention.value for mention in values.scan(self.question)}

    @cached_property
    def topic(self) -> set[str]:
        return set(keywords(self.question))

    def repeats_question(self, mention: Mention) -> bool:
        return mention.value in self._asked

    def new_words(self, text: str) -> list[str]:
        return [word for word in keywords(text) if word not in self.topic]

    def restates(self, span: Span) -> bool:
        """Say whether its clause has few words of its own, beside those of the question."""
        said = keywords(" ".join(self.beside(span, self.clause(span))))
        new = length([word for word in said if word not in self.topic])
        # With two shared words, "Ole's manager reports to Ann" would answer "Who is Ole's manager?"
        return not new or length(said) - new >= max(3, new)

    def ends_with(self, span: Span) -> bool:
        """Say whether the last sentence is only this, and most of the question."""
        sentence = self.sentence(span)
        said = set(keywords(" ".join(self.beside(span, sentence))))
        is_last = not self.text[sentence.end :].strip()
        return is_last and said <= self.topic and 2 * len(said) > len(self.topic)

    def sentence(self, span: Span) -> Span:
        return self._around(span, self._ends[SENTENCE_END])

    def clause(self, span: Span) -> Span:
        return self._around(span, self._ends[CLAUSE_END])

    def _around(self, span: Span, ends: list[int]) -> Span:
        start = ends[bisect_right(ends, max(0, span.start)) - 1]
        end = ends[bisect_right(ends, max(0, span.start, span.end - 1))]
        return Span(max(start, span.start - REACH), min(end, max(span.start, span.end) + REACH))

    def beside(self, span: Span, within: Span) -> tuple[str, str]:
        """Return the text before and after a span, in lower case."""
        return self.text[within.start : span.start], self.text[span.end : within.end]

    def in_brackets(self, span: Span) -> bool:
        before, _ = self.beside(span, self.sentence(span))
        return before.count("(") > before.count(")")

    def denies(self, span: Span) -> bool:
        """Say whether a negation stands directly before it, as in "not Ann"."""
        return bool(re.search(_DENIAL, self.beside(span, self.clause(span))[0]))

    def doubts(self, span: Span) -> bool:
        """Say whether its clause does more than assert it, or the reply goes on to take it back."""
        clause = " x ".join(self.beside(span, self.clause(span)))
        before, after = self.beside(span, self.sentence(span))
        words = [*re.findall(_COMPARISON, clause), *re.findall(GUESS, f"{before} x {after}")]
        return bool(
            (re.search(NEGATION, clause) and not re.search(NEGATION, self.question))
            or any(word not in self.question for word in words)
            or re.search(rf"{OR}|\bthan\b|\bwhere [\w.]+ ?[=<>]", clause)
            or after.endswith("?")
            or re.match(rf"\W*(?:{OR}|{GUESS})", self.text[self.clause(span).end :][:REACH])
            or abstains(f"{before} x {after}")
            or re.search(TURN, self.text[span.end : span.end + REACH])
            or re.search(r"[,;] it(?: is|'s) [A-Z\d]", self.cased[span.end : span.end + REACH])
        )
