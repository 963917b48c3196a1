"""The agent card. Anyone who can reach the port can read it."""

from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill

from patternbench.records.manifest import conditions
from patternbench.runner.stage import Stage
from patternbench.source import fingerprint

PROTOCOL_VERSIONS = ("1.0", "0.3")


def make_card(stage: Stage, url: str, needs_token: bool) -> AgentCard:
    [suite], [arm] = stage.job.suites.values(), stage.manifest.plans[0].arms
    description = suite.description or f"Answers questions with the tools of {suite.name}."
    # The version moves with all that answers depend on, so a run of this agent sees a change.
    pinned = {k: v for k, v in conditions(stage.manifest).items() if not k.startswith("task ")}
    card = AgentCard(
        name=f"{suite.name} ({arm.pattern})",
        description=f"{arm.pattern} on {arm.model}, served by patternbench.",
        version=fingerprint([arm, pinned, suite.info().parts]),
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in PROTOCOL_VERSIONS
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[
            AgentSkill(id=suite.name, name=suite.name, description=description, tags=[suite.name])
        ],
    )
    if needs_token:
        card.security_schemes["bearer"].http_auth_security_scheme.scheme = "bearer"
        card.security_requirements.add().schemes["bearer"].SetInParent()
    return card


def at_address(card: AgentCard, url: str) -> AgentCard:
    """The card as one caller sees it, since a server on every address has no one name."""
    moved = AgentCard()
    moved.CopyFrom(card)
    for interface in moved.supported_interfaces:
        interface.url = url
    return moved
