import pytest
from loaded import episode_tools


@pytest.fixture(scope="session")
def run_calls():
    """Return a function that makes calls on fresh tools, giving the results and final state."""

    def run_calls(suite, task, calls):
        tools, state = episode_tools(suite, task)
        results = []
        for call in calls:
            try:
                results.append(str(tools[call.tool].invoke(call.arguments)))
            except Exception as error:
                results.append(f"Error: {error}")
        return results, state()

    return run_calls
