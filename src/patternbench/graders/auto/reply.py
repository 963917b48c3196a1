"""An answer, and what the words around a value say about it. Every look-around is bounded."""

import re
from functools import cached_property

from patternbench.graders.auto import values
from patternbench.graders.auto.text import ALNUM, HAN, Mention, Span, Value, cue, fold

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
ABSENCE = cue(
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
ABSTAINS = f"{IGNORANCE}|{ABSENCE}"
GUESS = cue(
    "maybe|perhaps|probably|possibly|likely|guess|(?:might|may|could) be|try|assum\\w+",
    "可能|也许|或许|大概|猜|应该是|估计",
)


def abstains(text: str) -> bool:
    return bool(re.search(ABSTAINS, text))


REACH = 160
ESSAY_WORDS = 35
# A doubt that comes this many characters after a plain statement is about something else.
AFTERTHOUGHT = 80
SENTENCE_END = r"[。!?\n]|\.(?: |$)"
CLAUSE_END = rf"{SENTENCE_END}|,(?!\d) ?|[;—()]|{cue('but|and|so|while|whereas', '但|所以|而')}"
SO = cue(r"so(?! far)|therefore|thus|hence|in conclusion", "所以|因此|综上|由此")
NOT = cue(r"not|never|neither|nor|cannot|\w{2,6}n't", "不是|并非|而非|不在|不为|没有?|不")

_MARKER = (
    r"""(?:\banswer(?: to (?:the|your) question)?(?: is:?| would be|"? ?[:=])|\bfinal result is"""
    r"|\b(?:actually|correction|wait)[,:] (?:it is|it's)"
    r"|^a:|^#### (?=[-$\d])|(?:答案|答|结论|最终结果) ?(?:[是为]:?|:))\s*(?=\S)"
)
_DENIED_BEFORE = (
    cue(
        r"not(?! only)|never|neither|nor|cannot|\w{2,6}n't|than|instead of|except|besides|unlike"
        "|no longer|yet to|followed by|ahead of|behind(?! the | an? "
        ")|compared (?:to|with)|excluding",
        "不是|并非|而非|不在|不为|不等于|不会是|不可能是|除了|其次是|[高低大小多少]于|超过|不到|比(?![例率分赛])",
    )
    + r"(?: (?:be|been|being|yet|an?|the|in|on|at|equal|to|exactly|actually|currently"
    + r"|think|believe|it|it's|is|that))"
    + r"{0,5}[ \"'$*]{0,4}$"
)
_DENIED_AFTER = (
    r"""["'*]?(?: (?:is|was|are|would be)(?:n't| not| wrong| incorrect)|\? no\b"""
    r"| ?(?:并?不是|并非|不对|不正确|是错))"
)
_SUPERSEDED = cue(r"(?:and|but) (?:\w+ ){0,2}now", "现在?已|目前已")
_EARLIER = cue("was|were|had been|previously", "原本|原来|之前|先前") + r"[是为 \"'*]{0,3}$"
# The first items of a list whose opening words deny it, as in "behind Ann (82) and".
_LIST_START = r"(?:[^\W\d]+ ?){1,3}(?:\([^()]*\))?(?:,? and |、|和)$"
_IN_A_QUERY = r"\bwhere [\w.]+ ?(?:[=<>]{1,2}|like) ?['\"%]{0,2}$"
_OR = cue("or|and/or|versus|vs", "或者|或是|或(?!许)|还是")
_MAYBE = cue(
    r"maybe|perhaps|possibly|alternatively|(?:could|might|may) (?:also )?be", "也?可能是|也许是"
)
_OR_AFTER = (
    rf"""(?: ?[^\W\d]{{1,12}})?["'*]?(?: \([^()]{{1,20}}\))?"""
    rf"""[,.。]? ?\(?(?:{_OR}|{_MAYBE})"""
)
_OR_BEFORE = (
    rf"(?:{_OR}|\w, (?:but )?(?:it )?{_MAYBE})"
    r"""(?: (?:maybe|perhaps|possibly|it|is|could|might|be|the|an?|in|on|answer)){0,4}"""
    r"""[ "'$*]{0,3}$"""
)
_STOP_WORDS = """a an the is are was were be been am do does did has have had of in on at to for
    from by with and or what which who whom whose when where how many much it its this that there
    s i their his her they he she we you can will 的 是 了 吗 呢 有 在 多 少 几 什 么 哪 谁 请 问"""


class Answer:
    def __init__(self, answer: str, question: str) -> None:
        self.cased_question = fold(question)
        self.question = self.cased_question.lower()
        self.cased = _without_echo(fold(answer), self.cased_question)
        self.text = self.cased.lower()
        self._bold = re.findall(r"\*\*([^*\n]{1,40})\*\*", answer)
        markers = [
            match.end()
            for match in re.finditer(_MARKER, self.text, re.MULTILINE)
            if not re.search(
                f"{_OR} ?(?:the )?$", self.text[max(0, match.start() - 12) : match.start()]
            )
        ]
        # Where the answer proper begins. What comes before "Answer:" is working.
        self.marked = bool(markers)
        self.start = markers[-1] if markers else 0

    @cached_property
    def mentions(self) -> list[Mention]:
        found = values.scan(self.text[self.start :])
        return [Mention(m.start + self.start, m.end + self.start, m.value) for m in found]

    @cached_property
    def asked(self) -> list[Mention]:
        return values.scan(self.question)

    @cached_property
    def topic(self) -> set[str]:
        return set(keywords(self.question))

    @cached_property
    def conclusion(self) -> int:
        """Where the last "so" or "therefore" ends, or else where the answer proper begins."""
        return max([self.start, *(match.end() for match in re.finditer(SO, self.text))])

    @cached_property
    def bold_values(self) -> set[Value]:
        return {m.value for text in self._bold for m in values.scan(fold(text).lower())}

    @cached_property
    def is_essay(self) -> bool:
        """Whether it explains at length, and so names much that it does not offer as the answer."""
        return (
            not self.marked
            and max(len(line.split()) for line in self.text.split("\n")) >= ESSAY_WORDS
        )

    def before(self, span: Span, stop: str | None = None) -> str:
        text = self.text[max(0, span.start - REACH) : span.start]
        return re.split(stop, text)[-1] if stop else text

    def after(self, span: Span, stop: str | None = None) -> str:
        text = self.text[span.end : span.end + REACH]
        return re.split(stop, text, maxsplit=1)[0] if stop else text

    def denies(self, span: Span) -> bool:
        """Return whether the value is negated, or only compared with, searched for or not found."""
        before, after = self.before(span, CLAUSE_END), self.after(span, CLAUSE_END)
        return bool(
            re.search(_DENIED_BEFORE, before)
            or re.search(rf"(?:behind|ahead of|followed by|than) {_LIST_START}", self.before(span))
            or (
                re.search(_EARLIER, before)
                and re.match(rf"\W{{0,3}}{_SUPERSEDED}", self.after(span))
            )
            or re.search(_IN_A_QUERY, self.before(span))
            or re.match(_DENIED_AFTER, self.after(span))
            or abstains(f"{before}x{after}")
        )

    def alternative_before(self, span: Span) -> bool:
        return bool(re.search(_OR_BEFORE, self.before(span)))

    def alternative_after(self, span: Span) -> bool:
        return bool(re.match(_OR_AFTER, self.after(span)))


def offers_choice(between: str) -> bool:
    """Return whether the text between two values makes them alternatives, or a range."""
    return bool(
        re.fullmatch(r" ?(?:[-~/到至]|to) ?\$?", between)
        or (len(between) <= 40 and re.search(f"{_OR}|{_MAYBE}", between))
    )


def keywords(text: str) -> list[str]:
    """Return the words that carry meaning. Each Chinese character counts as a word."""
    stop = set(_STOP_WORDS.split())
    words = re.findall(f"{ALNUM}+|[{HAN}]", text)
    return [word.removesuffix("s") for word in words if word not in stop]


def _without_echo(answer: str, question: str) -> str:
    question = question.rstrip("?.。 ")
    if not question or len(answer) < len(question):
        return answer
    return re.sub(rf"(?<!\w){re.escape(question)} ?(?:[?。\n]|\.(?!\d)|$)", "", answer, flags=re.I)
