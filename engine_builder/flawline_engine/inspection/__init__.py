"""From a model and pixels to a result. Start reading at `inspector`."""
