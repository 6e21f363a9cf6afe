"""Synthetic scans of steel rolling elements, with and without defects."""
