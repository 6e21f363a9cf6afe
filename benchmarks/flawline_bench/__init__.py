"""Measuring speed, accuracy and endurance."""
