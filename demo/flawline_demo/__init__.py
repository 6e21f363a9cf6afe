"""Synthetic parts through a real server, for a first look."""
