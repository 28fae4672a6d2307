"""A client's record of what it has released."""
