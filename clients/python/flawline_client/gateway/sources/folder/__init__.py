"""Scans as files in a folder. `watcher` runs the loop, and the other modules serve it."""
