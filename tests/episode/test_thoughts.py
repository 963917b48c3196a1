import pytest
from bench import call, step

from patternbench.episode.thoughts import only_a_thought

TOOLS = ["get_order", "refund"]
THOUGHT = "Let me check whether it is 42."


@pytest.mark.parametrize("has_called", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "Thought: The user wants the price, which may be 3.",
        "**Thought 2:** Not found.\nI should search for the other name.",
        "Sure! Let me check that for you.",
        "To answer this, I need to find the order, then look up its price:",
        "Now I’ll call `get_order`...",
        "Look up the depot of order R1.",
        "思考：应该是蓝色。",
        "好的，让我查一下蓝色的那件。",
        "我需要呼叫 get_order 來確認訂單。",
        "我先查询订单，然后计算总价。",
    ],
)
def test_a_thought(text, has_called):
    assert only_a_thought(text, TOOLS, has_called)


@pytest.mark.parametrize("has_called", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "",
        "OK.",
        "Next",
        "It is blue. Let me know if you need more.",
        "Thought: I know it.\nIt is blue.",
        "Thought: I know it. Answer: blue",
        "Let me check. It is blue.",
        "Let me check: blue",
        "Thought: The table shows 42. So the answer is 42.",
        "思考：表里是42，所以答案是42。",
        "Let me calculate 6 x 7 which gives 42.",
        "让我计算一下结果是42",
        "I'll check it when you send the number.",
        "我需要查询订单号才能继续。",
        "Let me calculate 6 * 7 = 42",
        "Should I look up the blue one?",
        "I need to check your order number first.",
        "I need to check with a manager.",
        "I should look up the order, but no tool can.",
        "I'll refund it within 3 days.",
        "I'll use Python.",
        "Check the cable.",
        "Look up the code on your receipt.",
        "我查到是蓝色。",
        "我先查了订单。",
        "我会在三天内退款。",
        "我需要查询您的订单号。",
        "需要查询哪一件？",
    ],
)
def test_an_answer(text, has_called):
    assert not only_a_thought(text, TOOLS, has_called)


@pytest.mark.parametrize("text", ["I'll check the parcel tomorrow.", "我會查明原因。"])
def test_a_promise_is_an_answer_after_a_call(text):
    assert only_a_thought(text, TOOLS, has_called=False)
    assert not only_a_thought(text, TOOLS, has_called=True)


def test_with_no_tools_only_the_label_counts():
    assert not only_a_thought("Let me check.", [], has_called=False)
    assert only_a_thought("Thought: hm", [], has_called=False)


@pytest.mark.parametrize(
    ("pattern", "protocol", "replies"),
    [
        ("react", "native", [THOUGHT, "42"]),
        ("react", "json", [{"answer": THOUGHT}, {"answer": "42"}]),
        ("react", "text", [f"Final Answer: {THOUGHT}", "Final Answer: 42"]),
        ("direct", "native", [THOUGHT, "42"]),
        ("rewoo", "native", [{"steps": [step("#E1", "add", a=40, b=2)]}, THOUGHT, "42"]),
        ("plan-execute", "native", [{"steps": []}, {"answer": THOUGHT}, {"answer": "42"}]),
    ],
)
def test_a_thought_gets_a_repair(bench, pattern, protocol, replies):
    record = bench.one(*replies, patterns=pattern, protocols=protocol)
    assert (record.answer, record.correct) == ("42", True)
    assert "only a thought" in record.steps[-2].rejected


def test_a_thought_after_the_repairs_is_the_models_failure(bench):
    replies = [call("add", a=40, b=2), *[THOUGHT] * 4]
    record = bench.one(*replies, budget={"repairs": 1})
    assert (record.failure, record.correct) == ("only_thought", False)


def test_no_pattern_can_return_a_thought(bench, tmp_path):
    pattern = tmp_path / "own.py"
    pattern.write_text(f"async def solve(question, episode):\n    return {THOUGHT!r}\n")
    record = bench.one(patterns=str(pattern))
    assert (record.outcome, record.correct) == ("invalid_output", False)
