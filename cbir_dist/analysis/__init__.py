"""Questions about a whole index: its duplicates, and how well it ranks labelled images."""
