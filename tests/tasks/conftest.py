import pytest


@pytest.fixture(scope="session")
def run_calls():
    """Return a function that makes calls on fresh tools, giving the results and final state."""

    def run_calls(suite, task, calls):
        episode_tools = suite.episode_tools(task)
        tools = {tool.name: tool for tool in episode_tools.tools}
        results = []
        for call in calls:
            try:
                results.append(str(tools[call.tool].invoke(call.arguments)))
            except Exception as error:
                results.append(f"Error: {error}")
        return results, episode_tools.state()

    return run_calls
