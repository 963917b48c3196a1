"""An A2A agent on loopback, written on the SDK alone, whose conduct is a Python function."""

import socket
import threading

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette
from starlette.responses import Response


async def begin(context, queue):
    if not context.current_task:
        await queue.enqueue_event(new_task_from_user_message(context.message))
    return TaskUpdater(queue, context.task_id, context.context_id)


class SdkAgent(AgentExecutor):
    """`act(context, queue)` handles each message. While `status` is set, posts get only that."""

    def __init__(self, act, streaming=True, binding="JSONRPC", version="1.0", **handler):
        self.act, self.status = act, None
        self.heard, self.authorizations, self.cancelled = [], [], threading.Event()
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.card = AgentCard(
            name="sums",
            description="Does sums.",
            version="1",
            supported_interfaces=[
                AgentInterface(url=self.url, protocol_binding=binding, protocol_version=version)
            ],
            capabilities=AgentCapabilities(streaming=streaming),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[AgentSkill(id="add", name="add", description="Adds.", tags=["sums"])],
        )
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), self.card, **handler)
        routes = create_agent_card_routes(self.card)
        routes += create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
        self._app = Starlette(routes=routes + create_rest_routes(handler))
        config = uvicorn.Config(
            self._watch, interface="asgi3", lifespan="off", ws="none", log_config=None
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[self._socket]], daemon=True)
        self._thread.start()

    async def _watch(self, scope, receive, send):
        self.authorizations.append(dict(scope["headers"]).get(b"authorization"))
        refuses = self.status and scope["method"] == "POST"
        await (Response(status_code=self.status) if refuses else self._app)(scope, receive, send)

    async def execute(self, context, event_queue):
        self.heard.append((context.context_id, context.task_id, context.get_user_input()))
        await self.act(context, event_queue)

    async def cancel(self, context, event_queue):
        self.cancelled.set()
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    def close(self):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()
