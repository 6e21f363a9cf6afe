"""Learning a model from good scans: networks, simulated defects, calibration and export."""
