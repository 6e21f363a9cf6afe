"""The gRPC server: queueing, the models in use, metrics, the journal and the page."""
