"""`patternbench serve`, through the SDK's own client."""

import asyncio
import json
import signal
import subprocess
import threading
from contextlib import ExitStack, asynccontextmanager, suppress

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.helpers import (
    get_stream_response_text,
    new_message,
    new_raw_part,
    new_text_message,
    new_text_part,
)
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Role,
    SendMessageRequest,
    TaskState,
)
from a2a.utils import errors
from bench import call, competent, script, served_url
from fake_ollama import reply
from rich.console import Console

from patternbench.deploy.a2a_server import MAX_REQUEST_BYTES, open_agent_server
from patternbench.errors import InputError
from patternbench.records.settings import load_settings

TOKEN, CARD = "PATTERNBENCH_A2A_TOKEN", "/.well-known/agent-card.json"
COUNTER = '''
class World:
    def __init__(self):
        self.count = 0

    def tick(self) -> str:
        """Count one more."""
        self.count += 1
        return f"secret {self.count}"
'''


@pytest.fixture
def serve(bench):
    def start(address="127.0.0.1", port=0, **changes):
        chosen = {"suites": bench.suite, "patterns": "react", "models": "fake", "checkup": False}
        settings = load_settings(**chosen | {"hosts": bench.server.url} | changes)
        server = stack.enter_context(
            open_agent_server(settings, address, port, Console(record=True))
        )
        loop = asyncio.new_event_loop()
        task = loop.create_task(server.run())

        def run():
            with asyncio.Runner(loop_factory=lambda: loop), suppress(asyncio.CancelledError):
                loop.run_until_complete(task)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(loop.call_soon_threadsafe, task.cancel)
        return server

    with ExitStack() as stack:
        yield start


@asynccontextmanager
async def connect(server, **config):
    async with httpx.AsyncClient(timeout=30, trust_env=False, verify=False) as http:
        yield await create_client(server.url, ClientConfig(httpx_client=http, **config))


def request(text, **ids):
    return SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER, **ids))


def send(server, message, **config):
    async def events():
        async with connect(server, **config) as client:
            return [event async for event in client.send_message(message)]

    return asyncio.run(events())


def ask(server, text, context=None, **config):
    [event] = send(server, request(text, context_id=context), streaming=False, **config)
    return event.task


def use(server, method, message):
    async def result():
        async with connect(server) as client:
            return await getattr(client, method)(message)

    return asyncio.run(result())


def hang(bench):
    """Make the model hang. The event says that it has been called."""
    called = threading.Event()
    bench.server.chat = lambda body: (called.set(), bench.server.closing.wait(), reply("late"))[2]
    return called


def post(server, **options):
    message = {"messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "Sum?"}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    options = options if "content" in options else options | {"json": body}
    return httpx.post(server.url, trust_env=False, verify=False, timeout=30, **options)


@pytest.mark.parametrize("follow_ups", [[], ["再算一次。", "Are you sure?"]])
def test_react_served_sends_the_model_what_react_run_directly_does(bench, serve, follow_ups):
    bench.tasks(1, follow_ups=follow_ups)
    [direct] = bench.run(temperature=0.7, seed=3)
    sent, bench.server.requests = bench.server.requests, []
    [served] = bench.run(patterns=f"a2a:{serve(temperature=0.7, seed=3).url}", out="served")
    assert len(sent) == 2 * (1 + len(follow_ups))
    assert bench.server.requests == sent
    same = {"answer", "correct", "model_calls", "tool_calls", "input_tokens", "output_tokens"}
    assert served.model_dump(include=same) == direct.model_dump(include=same)


def test_steps_are_streamed_without_their_contents(bench, serve):
    (bench.suite / "tools.py").write_text(COUNTER)
    bench.server.chat = script(call("tick"), call("secret"), "One.")
    events = send(serve(), request("Tick."))
    model = "Called the model as agent."
    assert [text for event in events if (text := get_stream_response_text(event))] == [
        *(model, "Called tick.", model, "Called an unknown tool.", model, "One.")
    ]
    assert events[-2].artifact_update.artifact.name == "answer"
    last = events[-1].status_update
    assert last.status.state == TaskState.TASK_STATE_COMPLETED
    usage = {"model_calls": 3, "tool_calls": 2, "input_tokens": 300, "output_tokens": 30}
    assert dict(last.metadata["usage"]) == usage
    assert "secret" not in str(events)


def test_a_caller_gets_the_whole_reply_and_an_arm_is_graded_on_the_marked_answer(bench, serve):
    whole = "It is not 41.\nAnswer: 42"
    bench.server.chat, server = script(whole), serve()
    events = send(server, request("What is 40 plus 2?"))
    assert [get_stream_response_text(event) for event in events[-2:]] == ["42", whole]
    assert bench.run(patterns=f"a2a:{server.url}")[0].answer == "42"


def test_memory_and_tool_state_are_per_context_and_bounded(bench, serve, monkeypatch):
    def ticking(body):
        last = body["messages"][-1]
        return reply(last["content"][-1]) if last["role"] == "tool" else call("tick")

    def count(text, context):
        return ask(server, text, context).artifacts[0].parts[0].text

    for name in ("CONTEXTS", "TURNS", "FINISHED_TASKS"):
        monkeypatch.setattr(f"patternbench.deploy.a2a_service.MAX_{name}", 2)
    (bench.suite / "tools.py").write_text(COUNTER)
    bench.server.chat, server = ticking, serve()
    first = ask(server, "apple", "a")
    assert use(server, "get_task", GetTaskRequest(id=first.id)) == first
    assert count("banana", "b") == "1"
    assert "apple" not in bench.prompt()
    assert [count("cherry", "a"), count("date", "a")] == ["2", "3"]
    assert "apple" in bench.prompt()
    assert count("elder", "a") == "4"
    assert "apple" not in bench.prompt() and "cherry" in bench.prompt()
    # The third context displaces the one that was used longest ago.
    assert [count("fig", name) for name in "cab"] == ["1", "5", "1"]
    assert ask(server, "grape", "b").metadata["patternbench"]["turn"] == 2
    with pytest.raises(errors.TaskNotFoundError):
        use(server, "get_task", GetTaskRequest(id=first.id))


def test_a_full_queue_rejects_and_cancelling_frees_it(bench, serve, monkeypatch):
    monkeypatch.setattr("patternbench.deploy.a2a_service.MAX_WAITING", 1)
    called, server = hang(bench), serve()
    running = ask(server, "first", "a", polling=True)
    assert called.wait(10)
    waiting = ask(server, "second", "a", polling=True)
    assert ask(server, "third").status.state == TaskState.TASK_STATE_REJECTED
    [record] = bench.run(patterns=f"a2a:{server.url}")
    assert (record.outcome, record.correct) == ("server_error", None)
    with pytest.raises(errors.UnsupportedOperationError):
        send(server, request("more", task_id=running.id))

    for task in (waiting, running):
        cancelled = use(server, "cancel_task", CancelTaskRequest(id=task.id))
        assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
    bench.server.chat = competent
    assert ask(server, "fourth", "a").artifacts[0].parts[0].text == "42"
    assert "first" not in bench.prompt()


def test_a_server_error_is_lost_and_the_model_is_warmed_again(bench, serve):
    server = serve()
    [lost] = bench.run(script((500, "out of memory at /home/me")), patterns=f"a2a:{server.url}")
    assert (lost.outcome, lost.correct, len(bench.server.warmups)) == ("server_error", None, 1)
    assert "/home/me" not in lost.error and "/home/me" in server.console.export_text()
    [record] = bench.run(competent, patterns=f"a2a:{server.url}")
    assert (record.correct, len(bench.server.warmups)) == (True, 2)


def test_a_served_failure_keeps_its_outcome_and_its_cost(bench, serve):
    server = serve(budget={"model_calls": 1})
    [record] = bench.run(patterns=f"a2a:{server.url}")
    assert (record.outcome, record.failure) == ("budget_exceeded", "model_calls")
    assert (record.correct, record.input_tokens) == (False, 100)


def test_bad_messages_are_refused_before_the_model(bench, serve):
    server = serve()
    with pytest.raises(errors.InvalidParamsError, match="empty"):
        ask(server, " ")
    parts = [new_text_part("Read this."), new_raw_part(b"%PDF")]
    with pytest.raises(errors.ContentTypeNotSupportedError):
        send(server, SendMessageRequest(message=new_message(parts, role=Role.ROLE_USER)))
    large = json.dumps("x" * MAX_REQUEST_BYTES).encode()
    assert post(server, content=large).status_code == 413
    assert "too large" in post(server, content=iter([large])).text.lower()
    assert post(server, content=b"{").json()["error"]["code"] == -32700
    assert not bench.server.requests


def test_without_a_token_web_pages_and_other_names_are_refused(bench, serve):
    server = serve()
    for headers in ({"Origin": "https://example.com"}, {"Host": "example.com"}, {"Host": "["}):
        assert post(server, headers=headers).status_code in (400, 403)
    assert not bench.server.requests
    answered = post(server, headers={"Host": "localhost"}).json()["result"]
    assert answered["artifacts"][0]["parts"][0]["text"] == "42"


def test_a_token_is_declared_and_required(bench, serve, monkeypatch):
    monkeypatch.setenv(TOKEN, "hush")
    server = serve()
    card = httpx.get(server.url + CARD, headers={"Host": "box:81"}, trust_env=False)
    assert card.json()["securityRequirements"] and "hush" not in card.text
    assert {way["url"] for way in card.json()["supportedInterfaces"]} == {"http://box:81/"}
    for given in (b"", b"Bearer hus", b"Basic hush", "Bearer 密碼".encode()):
        assert post(server, headers={"Authorization": given}).status_code == 401
    assert not bench.server.requests
    assert bench.run(patterns=f"a2a:{server.url}")[0].correct
    monkeypatch.delenv(TOKEN)
    with pytest.raises(InputError, match=f"asks for credentials: set {TOKEN}"):
        bench.run(patterns=f"a2a:{server.url}")


def test_the_card_changes_with_what_is_served(serve):
    servers = serve(), serve(), serve(temperature=1)
    first, same, other = (httpx.get(s.url + CARD, trust_env=False).json() for s in servers)
    assert first["version"] == same["version"] != other["version"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"patterns": "reflexion-oracle"}, "needs the expected answer"),
        ({"patterns": "all"}, "exactly one -p$"),
        ({"models": ["fake", "other"]}, "exactly one -m$"),
        ({"patterns": "vote", "suites": "orders"}, "whose tools change state"),
        ({"address": "0.0.0.0"}, f"set {TOKEN}"),
    ],
)
def test_what_cannot_be_served_gets_one_message(serve, changes, words):
    with pytest.raises(InputError, match=words):
        serve(**changes)


def test_a_port_in_use_gets_one_message(bench, serve):
    with pytest.raises(InputError, match=f"port {bench.server.port} .*in use"):
        serve(port=bench.server.port)


def test_ctrl_c_in_the_middle_of_a_task_is_clean_and_loses_the_episode(bench):
    def interrupt(process):
        called.wait(30)
        process.send_signal(signal.SIGINT)

    command = ["serve" if word == "run" else word for word in bench.command("-p", "react")]
    called = hang(bench)
    with subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            url = served_url(process)
            threading.Thread(target=interrupt, args=[process], daemon=True).start()
            [record] = bench.run(patterns=f"a2a:{url}")
            assert (process.wait(30), process.stderr.read().strip()) == (130, "")
        finally:
            process.kill()
    assert (record.outcome, record.correct) == ("server_error", None)


GLOBAL_COUNTER = """
import os
_calls = []
def tick(crash: bool = False) -> int:
    "Count one more."
    _calls.append(os._exit(1) if crash else 1)
    return len(_calls)
"""


@pytest.mark.parametrize("reuse", [False, True])
def test_contexts_share_globals_only_if_asked_and_a_crash_ends_only_its_own(
    bench, serve, monkeypatch, reuse
):
    def ticking(body):
        last = body["messages"][-1]
        crash = last["content"] == "crash"
        return reply(last["content"]) if last["role"] == "tool" else call("tick", crash=crash)

    def counts(contexts):
        return "".join(ask(server, "tick", name).artifacts[0].parts[0].text for name in contexts)

    (bench.suite / "tools.py").write_text(GLOBAL_COUNTER)
    bench.server.chat, server = ticking, serve(reuse_worker=reuse)
    assert counts("aab") == ("123" if reuse else "121")
    if not reuse:
        assert ask(server, "crash", "a").metadata["patternbench"]["failure"] == "tool_lost"
        assert counts("ab") == "12"
        monkeypatch.setattr("patternbench.deploy.a2a_service.MAX_IDLE_WORKERS", 1)
        assert counts("cba") == "131"


def test_a_caller_lists_only_the_tasks_of_a_context_that_it_knows(bench, serve):
    bench.server.chat = competent
    server = serve()
    mine, _ = ask(server, "Sum?"), ask(server, "Sum?")
    listed = use(server, "list_tasks", ListTasksRequest(context_id=mine.context_id))
    assert [task.id for task in listed.tasks] == [mine.id]
    with pytest.raises(errors.InvalidParamsError):
        use(server, "list_tasks", ListTasksRequest())
