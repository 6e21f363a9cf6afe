"""Measuring a segmenter on a test set."""
