"""The record of every result, and the scans that are kept. docs/journal.md has the format."""
