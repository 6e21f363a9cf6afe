"""Where scans come from. A source claims a trigger for each scan, and concludes it with the result."""
