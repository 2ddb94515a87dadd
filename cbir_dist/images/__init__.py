"""List, read and decode image files."""
