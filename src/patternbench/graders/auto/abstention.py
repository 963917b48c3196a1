"""Replies that decline to give a value."""

import re

from patternbench.graders.auto.folding import cue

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
