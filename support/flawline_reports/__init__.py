"""What pages and reports share: templates, embedded plots, and overlays."""
