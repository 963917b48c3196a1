"""What a reply says besides the expected rows: another item, a doubt, or nothing that matters."""

import re
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

from patternbench.graders.auto import values
from patternbench.graders.auto.numbers import Number
from patternbench.graders.auto.reply import abstains
from patternbench.graders.auto.text import HAN, cue

# Stands in the text for an expected row.
ROW = "\0"
NEGATION = cue(r"not|no|never|neither|nor|none|nobody|except|\w+n't", "不|没|非|除了")
_HEDGE = cue("or|maybe|perhaps|possibly|might", "或|可能|也许") + r"|\?"
_SEPARATOR = rf"(?<!\d),|,(?!\d{{3}})|[、;|\n/&]|{cue('and|plus|as well as', '以及|还有|和|与|及')}"
_SENTENCE_END = r"[。!?]|(?<!\b[A-Z])(?<!\.)\.(?=\s|$)|\n\n"
_LEAD_IN = cue("is|are|was|were|includes?", "是|为|有|包括")
# Words that are prose, and so no part of an item.
_PROSE = "(?i)" + cue(
    r"with|at|in|on|(?<!\w )of|by|as|to|for|from|but|not|no|so|both|all|each|because|since|yes|sure"
    r"|ok|okay|however|therefore|based|according|after|respectively|only|total\w*|count|sum|note"
    r"|average|is|are|was|were|has|have|had|who|which|i|we|it|they|the|this|that|these|there|here"
    r"|and|see|let|done|such|including|etc|others?|more|rows?|results?|answer|query|sql|null",
    "根据|所以|因此|共|合计|总|分别|其中|因为|好的|是|为|的|了|等|都",
)
_TOTAL = r"(?im)^(?:total|sum|average|合计|总计) ?[:|] ?[$\d.,]+$"
_WORD = rf"[{HAN}]|[^\W_{HAN}]+"
_LONG_WORDS, _ITEM_WORDS = 25, 4


def is_translated(text: str, expected: str) -> bool:
    """Say whether one is in Chinese and the other in Latin letters, so that no word could match."""
    scripts = [
        (bool(re.search(f"[{HAN}]", one)), bool(re.search("[A-Za-z]", one)))
        for one in (text, expected)
    ]
    return {*scripts} == {(True, False), (False, True)}


def states_count(text: str, counts: Set[int]) -> bool:
    said = (mention.value for mention in values.scan(text.lower()))
    return any(isinstance(value, Number) and value.amount in counts for value in said)


@dataclass(frozen=True)
class Remainder:
    """A folded reply, with ROW in place of each expected row."""

    masked: str
    question: str
    # Numbers that only count the rows.
    counts: Set[int]
    # What stands between the values of one row, as " earns " does.
    joiners: Set[str] = frozenset()
    # The expected values, which another item must resemble.
    cells: Set[str] = frozenset()

    @cached_property
    def text(self) -> str:
        """The text without what describes a row: brackets, and other columns of a table."""
        text, rows = self.masked, self.masked.count(ROW)
        brackets = rf"""(?<={ROW})["']? ?\((?!{_SEPARATOR}|{_HEDGE}|{NEGATION})[^(){ROW}]*\)"""
        if rows > 1 and len(re.findall(brackets, text)) == rows:
            text = re.sub(brackets, "", text)
        count = "|".join(map(str, self.counts))
        text = re.sub(
            rf"(?<={ROW}) ?\(共? ?(?:{count}) ?(?:[a-z]+|[{HAN}]{{1,3}})\)[.。]?$", "", text
        )
        line = rf"(?m)^(?:.*\| ?)?{ROW}(?: ?\|[^{ROW}\n]*|(?::| [-—]) (?!{NEGATION})[^,;{ROW}\n]*)$"
        if (rows > 1 or self.joiners) and len(re.findall(line, text)) == rows:
            text = re.sub(line, ROW, text)
        return re.sub(_TOTAL, "", text) if rows > 1 else text

    @property
    def is_long(self) -> bool:
        return len(re.findall(_WORD, self.text)) > _LONG_WORDS

    @cached_property
    def has_other_values(self) -> bool:
        """Whether it has a capitalised name, or a value, that the question does not."""
        asked = [mention.value for mention in values.scan(self.question.lower())]
        for mention in values.scan(self.text.lower()):
            is_count = isinstance(mention.value, Number) and mention.value.amount in self.counts
            if not (is_count or mention.value in asked):
                return True
        # The first word of a heading, as in "Late today:", is no name.
        text = re.sub(rf"(?m)^[A-Z][a-z]+(?=[^\n.,{ROW}]*:(?:$| {ROW}))", "", self.text)
        return any(word[0].isupper() for word in self._new_words(text))

    @cached_property
    def has_doubt(self) -> bool:
        """Whether it abstains, hedges, or denies anything that the question does not."""
        text, asked = self.text.lower(), self.question.lower()
        if abstains(text) or re.search(rf"(?:{NEGATION}|{_HEDGE}) ?{ROW}|{ROW}\?", text):
            return True
        return any(
            re.search(kind, text) and not re.search(kind, asked.replace("?", ""))
            for kind in (NEGATION, _HEDGE)
        )

    @property
    def is_plain(self) -> bool:
        """Whether the rows stand in one list or sentence, in which no other item can hide."""
        head, tail = self._list.partition(ROW)[0], self._list.rpartition(ROW)[2]
        for piece in re.split(f"{_SEPARATOR}|{_SENTENCE_END}", self._list.replace("NULL", "")):
            is_opening = piece in head and re.search(_PROSE, piece) and not self._new_words(piece)
            if ROW not in piece and re.search(_WORD, piece) and not is_opening:
                return False
        # With no prose, the words at either end may be items that only a space sets off.
        for end in () if self.joiners else (head, tail):
            if (self._new_words(end) or end.strip().isdigit()) and not re.search(_PROSE, end):
                return False
        between = self._list.partition(ROW)[2].rpartition(ROW)[0]
        # A word that comes with every row is a unit or a label.
        words = re.findall(_WORD, self.text)
        return all(words.count(word) >= self.text.count(ROW) for word in self._new_words(between))

    @property
    def is_only_a_list(self) -> bool:
        """Whether it gives its rows as all that there are."""
        intro = self.text.removesuffix(self._list)
        if self._new_words(intro) or re.search("includ|such|包括", intro) or "..." in self._list:
            return False
        return ROW in self._list and not re.search(r"\w", re.sub(_SEPARATOR, "", self._list))

    @property
    def is_only_values(self) -> bool:
        """Whether its list has no prose, but for what joins the values of a row."""
        return not re.search(_PROSE, re.sub(_SEPARATOR, " ", self._without_joiners(self._list)))

    def has_extra_item(self, may_count: bool) -> bool:
        """Say whether the list surely has an item that is not expected.

        With `may_count`, a number alone may say how many rows there are.
        """
        # In "Ann and Bob work in sales and marketing", the list has ended at Bob.
        text = self._list
        if not self.joiners:
            text = re.sub(
                rf"{ROW} ?(?!{_SEPARATOR})(?:[a-z]+ [a-z]|[{HAN}])[^{ROW}\n]*$", ROW, text
            )
            text = re.sub(cue("are|were|have", "都") + rf"[^{ROW}\n]*$", "", text)
        ends = _SENTENCE_END
        # A list in one line ends with the line, and one with 、 ends at a comma.
        if inside := text.partition(ROW)[2].rpartition(ROW)[0]:
            ends += "" if "\n" in inside else r"|\n"
            ends += "|," if "、" in inside and "," not in inside else ""
        sentences = [text] if self.joiners else re.split(ends, text)
        listed = "\n".join(one for one in sentences if ROW in one)
        listed = re.sub(rf"(?<={ROW}) ?\((?!{_SEPARATOR})[^(){ROW}]*\)", "", listed)
        pieces = re.split(f"{_SEPARATOR}|{_SENTENCE_END}", listed)
        if may_count:
            pieces = [
                piece for piece in pieces if ROW in piece or not states_count(piece, self.counts)
            ]
        marks = "".join(ROW if ROW in piece else "x" * self._is_item(piece) for piece in pieces)
        before, *between, after = marks.split(ROW) if ROW in marks else ("", "")
        is_nested = "," in text and re.search(rf"{ROW}.*[\n;)}}\]].*{ROW}", text, re.DOTALL)
        if is_nested and {*between} == {before + after} != {""}:
            return False  # Every row has as many, so they may be further columns.
        head = text.partition(ROW)[0]
        is_subject = text != self._list and head.count(",") == 1 and self._list == self.text
        is_asked = head.endswith("\n") and not self._new_words(head)
        if (self.joiners or is_asked or is_subject) and not re.search(r"\d", head):
            before = ""  # It may be a header, or "Today" in "Today, Ann and Bob work there".
        return bool(before or after or any(between))

    @cached_property
    def _list(self) -> str:
        """The text after the words that introduce the rows."""
        head = self.text.partition(ROW)[0]
        ends = [
            match.end()
            for match in re.finditer(rf"{_LEAD_IN}|:(?! ?\d)|:(?= )", head)
            if head[match.end() :][:1] == "\n" or not any(match[0] in gap for gap in self.joiners)
        ]
        return self.text[max(ends, default=0) :]

    def _without_joiners(self, text: str) -> str:
        words = set(re.findall(_WORD, " ".join(self.joiners)))
        return re.sub(_WORD, lambda word: "" if word[0] in words else word[0], text)

    def _is_like_a_row(self, piece: str) -> bool:
        piece = piece.strip(" \"'[]{}.。")
        if self.joiners and any(cell.isdigit() for cell in self.cells):
            return bool(re.search(r"\d", piece))
        if all(cell.istitle() for cell in self.cells):
            return not (re.search(r"\b[a-z]", piece) or ":" in piece)
        is_chinese = all(re.fullmatch(f"[{HAN}]+", cell) for cell in self.cells)
        return not is_chinese or len(piece) <= 2 * max(map(len, self.cells))

    def _is_item(self, piece: str) -> bool:
        piece = self._without_joiners(piece)
        words = re.findall(rf"[{HAN}]{{1,2}}|{_WORD}", piece)
        # A Chinese name may have such a character in it, as 张有为 does.
        find = re.match if re.fullmatch(f"[{HAN}]{{3}}", piece) else re.search
        is_prose = find(_PROSE, piece) or re.search(r"\b[a-z]+(?:ed|ing)\b|\w{5}ly\b", piece)
        is_count = any(piece.strip().startswith(f"{count} ") for count in self.counts)
        is_short = 0 < len(words) <= _ITEM_WORDS and not piece.endswith(":")
        return is_short and not (is_prose or is_count) and self._is_like_a_row(piece)

    def _new_words(self, text: str) -> list[str]:
        words = re.findall(_WORD, re.sub(f"{_PROSE}|{_SEPARATOR}|{NEGATION}", " ", text))
        return [word for word in words if word.lower().removesuffix("s") not in self._known]

    @cached_property
    def _known(self) -> set[str]:
        known = " ".join([self.question, *self.joiners, *map(str, self.counts)]).lower()
        return {word.removesuffix("s") for word in re.findall(_WORD, known)}
