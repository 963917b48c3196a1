"""The one error of a tool that is not the model's to deal with."""


class ToolLost(Exception):
    """The server behind a tool has failed, so the episode cannot be scored."""
