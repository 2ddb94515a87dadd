"""Where the rows of an index come from, and which of them are there now."""
