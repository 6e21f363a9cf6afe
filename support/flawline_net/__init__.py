"""Addresses and TLS files, which servers and clients read in the same way."""
