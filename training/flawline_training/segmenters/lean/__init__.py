"""A small U-Net that learns from simulated defects, and is fast on a CPU."""
