import asyncio
from textwrap import dedent

import pytest
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ValidationError

from patternbench.base.source import load_source
from patternbench.errors import InputError
from patternbench.tools.functions import load_tools


@pytest.fixture
def load(tmp_path):
    def load(code):
        path = tmp_path / "my_tools.py"
        path.write_text(dedent(code), encoding="utf-8")
        return load_tools(load_source(path))[0]

    return load


def test_tools_are_the_files_own_public_functions_and_langchain_tools(load):
    tools = load("""
        from functools import cache
        from os.path import join
        from langchain_core.tools import tool
        class Thing: ...
        def _helper(): ...
        @cache
        def first(x: int) -> int:
            "One."
            return x + 1
        alias = first
        @tool
        async def second(x: int) -> int:
            "Two."
            return x + 2
        def raw(x: int) -> int:
            "Three."
            return x + 3
        third = tool("third")(raw)
        async def fourth(x: int) -> int:
            "Four."
            return x + 4
    """)
    results = {tool.name: asyncio.run(tool.ainvoke({"x": 10})) for tool in tools}
    assert list(results.items()) == [("first", 11), ("second", 12), ("third", 13), ("fourth", 14)]


@pytest.mark.parametrize(
    "section",
    [
        "\n    Args:\n        city (str): Where, as in\n            note: Taipei.\n\n"
        "        metric: 攝氏\n    Returns:\n        city: not this",
        "\n    :param str city: Where, as in\n        note: Taipei.\n    :param metric: 攝氏",
    ],
)
@pytest.mark.parametrize("gap", ["", "\n"])
def test_the_docstring_describes_the_arguments(load, section, gap):
    [tool] = load(
        "from __future__ import annotations\n"
        "def weather(city: str, days: int = 1, *, metric: bool = True):\n"
        f'    """The forecast.{gap}{section}\n    """\n'
        "    return city, days, metric"
    )
    shown = convert_to_openai_tool(tool)["function"]
    properties = shown["parameters"]["properties"]
    assert shown["description"] == "The forecast."
    assert shown["parameters"]["required"] == ["city"]
    assert {key: (p["type"], p.get("description")) for key, p in properties.items()} == {
        "city": ("string", "Where, as in note: Taipei."),
        "days": ("integer", None),
        "metric": ("boolean", "攝氏"),
    }
    assert tool.invoke({"city": 101, "days": "3", "metric": "false"}) == ("101", 3, False)


@pytest.mark.parametrize(
    ("signature", "arguments"),
    [("", {"x": 1}), ("x: int = 0", {"y": 1}), ("x: int", {}), ("x: int", {"x": "many"})],
)
def test_wrong_arguments_are_refused(load, signature, arguments):
    [tool] = load(f'def f({signature}):\n    "Doc."')
    with pytest.raises(ValidationError):
        tool.invoke(arguments)


@pytest.mark.filterwarnings("ignore:Field name")
@pytest.mark.parametrize(
    "name", ["args", "kwargs", "schema", "json", "model_name", "title", "城市"]
)
def test_awkward_argument_names_reach_the_function(load, name):
    [tool] = load(f'def f({name}: str):\n    "Doc."\n    return {name}')
    assert asyncio.run(tool.ainvoke({name: "value"})) == "value"
    assert list(convert_to_openai_tool(tool)["function"]["parameters"]["properties"]) == [name]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\ndef f(x: int): ...", r"line 2: f\(\) cannot be a tool: it has no docstring"),
        ('def f(x):\n    "Doc."', "'x' has no type hint"),
        ('def f(*x: int):\n    "Doc."', "by name"),
        ('def f(**x: int):\n    "Doc."', "by name"),
        ('def f(x: int, /):\n    "Doc."', "by name"),
        ('def f(config: str):\n    "Doc."', "reserved"),
        ('def f(x: "Missing"):\n    "Doc."', "Missing"),
        ('class C: ...\ndef f(x: C):\n    "Doc."', "JSON cannot carry"),
        ('def f():\n    "Doc."\n    yield 1', "yields"),
        (
            'from langchain_core.tools import tool\ndef f():\n    "Doc."\n'
            '@tool("f")\ndef g():\n    "Doc."',
            "two tools are named 'f'",
        ),
    ],
)
def test_what_cannot_be_a_tool_is_named(load, code, message):
    with pytest.raises(InputError, match=f"my_tools.py.*{message}"):
        load(code)
