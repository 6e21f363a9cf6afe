"""Training segmenters. Each architecture is a package of its own."""
