"""Building the inverted lists of approximate search. See docs/internals/approximate.md."""
