"""Whose failure a server's error is, and how long to wait before the next try."""

import pytest

from patternbench.servers.chat import error_reply

NOW = "Thu, 01 Jan 2026 00:00:00 GMT"


@pytest.mark.parametrize(
    "quoted", ["out of memory", "maximum context length", "use --jinja", "repeat limit"]
)
def test_a_parse_error_is_the_models_whatever_it_quotes(quoted):
    assert error_reply(f"Failed to parse input at pos 13: {quoted}", 500).error == "bad_tool_call"


@pytest.mark.parametrize(
    "words",
    [
        "While executing CallExpression at line 9, column 3 in source:\n...tool_call | parse...",
        'template: :108:130: executing "" at <index $prop.Type 0>: error calling index',
        "invalid JSON schema in format",
        '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
    ],
)
def test_what_a_set_up_does_not_take_is_refused(words):
    assert error_reply(words, 500).error == "refused"


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("7", 7),
        (" 1.5 ", 1.5),
        ("Thu, 01 Jan 2026 00:00:30 GMT", 30),
        ("Thursday, 01-Jan-26 00:01:00 GMT", 60),
        ("Thu Jan  1 00:00:05 2026", 5),
        ("Wed, 31 Dec 2025 00:00:00 GMT", 0),
        *((odd, None) for odd in ["", "soon", "-1", "nan", "1 Jan 99999999999 00:00:00 GMT"]),
    ],
)
def test_retry_after_is_seconds_or_a_date(given, seconds):
    assert error_reply("busy", 429, {"retry-after": given, "date": NOW}).retry_after_s == seconds
