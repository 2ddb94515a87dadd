"""Distances, and the scans that find the nearest rows under them."""
