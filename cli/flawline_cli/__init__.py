"""The `flawline` command."""
