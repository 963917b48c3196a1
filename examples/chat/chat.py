"""A terminal chat with the agent in agent.toml. README.md says how to choose it."""

from contextlib import suppress

import patternbench


def approve(call: object) -> bool:
    return input(f"\nAllow {call}? [y/N] ").strip().lower() in ("y", "yes")


def answer(agent, messages: list[tuple[str, str]]) -> str:
    """Print the steps and the reply as they come, and return the reply."""
    for piece in agent.stream(messages):
        if piece.step and piece.step.kind == "tool":
            print(f"[{piece.step.tool}: {piece.step.error or 'done'}]")
        print(piece, end="", flush=True)
    print()
    return piece.record.answer  # As the model wrote it, which is the history that was measured.


def main() -> None:
    history: list[tuple[str, str]] = []
    with patternbench.agent(config="agent.toml", approve=approve) as agent:
        while question := input("> ").strip():
            messages = [*history, ("user", question)]
            try:
                history = [*messages, ("assistant", answer(agent, messages))]
            except patternbench.EpisodeError as error:
                print(f"\nNo answer: {error}")


if __name__ == "__main__":
    with suppress(EOFError, KeyboardInterrupt):
        main()
