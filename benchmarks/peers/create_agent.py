"""LangChain's agent, with no metering or log. Usage: create_agent.py URL TASKS.jsonl"""

import json
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_ollama import ChatOllama
from sums import add

url, tasks = sys.argv[1:]
agent = create_agent(ChatOllama(model="fake", base_url=url), [add])
for task in map(json.loads, Path(tasks).read_text().splitlines()):
    state = agent.invoke({"messages": [("user", task["question"])]})
    assert state["messages"][-1].text == task["answer"]
