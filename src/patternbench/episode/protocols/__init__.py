"""The three ways for a model to ask for a tool."""

from patternbench.episode.protocols.base import Protocol
from patternbench.episode.protocols.json import JsonProtocol
from patternbench.episode.protocols.native import NativeProtocol
from patternbench.episode.protocols.text import TextProtocol

PROTOCOLS: dict[str, Protocol] = {
    "native": NativeProtocol(),
    "json": JsonProtocol(),
    "text": TextProtocol(),
}
