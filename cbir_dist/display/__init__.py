"""Galleries and charts as HTML that needs no script, no server and no other file."""
