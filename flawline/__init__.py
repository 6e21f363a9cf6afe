"""The vocabulary that every part of Flawline shares: scans, results, errors, model metadata."""
