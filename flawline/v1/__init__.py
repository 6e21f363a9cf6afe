"""Stubs generated from proto/flawline/v1 by `make stubs`."""
