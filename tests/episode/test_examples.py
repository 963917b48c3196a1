import pytest
from bench import call

EXAMPLE = """
[[examples]]
question = "Say the word."
answer = "Quigley"
calls = [{ tool = "echo", arguments = { text = "Zanzibar" }, result = "75" }]
"""


@pytest.mark.parametrize(
    ("question", "replies", "copied"),
    [
        ("Who?", ["Answer: quigley"], True),
        ("Who?", ["答案是Quigley。"], True),
        ("Who?", [call("echo", text="Zanzibar"), "Nobody"], True),
        ("Is it Quigley?", ["Quigley"], False),
        ("Who?", ["Quigleys"], False),
        ("Who?", ["75"], False),
        ("Who?", [call("echo", text="Qui", loud=True), "Not like Quigley.\nAnswer: QUI"], False),
        ("Who?", [call("misbehave", how="raise"), "It broke"], False),
    ],
)
def test_a_value_that_only_an_example_has_is_flagged(bench, question, replies, copied):
    (bench.suite / "suite.toml").write_text(EXAMPLE)
    bench.tasks(1, question=question)
    assert ("copied_example" in bench.one(*replies).flags) == copied


def test_a_value_that_a_tool_gave_is_not_copied(bench):
    (bench.suite / "suite.toml").write_text(EXAMPLE.replace("Quigley", "1234"))
    assert bench.one(call("add", a=1200, b=34), "1234").flags == []
    assert bench.one("1234.5 or 0.1234", out="parts").flags == []
