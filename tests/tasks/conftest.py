import pytest


@pytest.fixture(scope="session")
def play():
    """Make calls in a fresh workspace. Gives what each one showed, and the final state."""

    def play(suite, task, calls):
        workspace = suite.episode_tools(task)
        tools = {tool.name: tool for tool in workspace.tools}
        results = []
        for call in calls:
            try:
                results.append(str(tools[call.tool].invoke(call.arguments)))
            except Exception as error:
                results.append(f"Error: {error}")
        return results, workspace.state()

    return play
