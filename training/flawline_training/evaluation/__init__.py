"""Measuring a segmenter on a test set: first `inspecting`, then `figures`, then `report`."""
