"""The stored formats. They are all that the run side and the read side share."""
