"""The gRPC services, which turn calls into jobs for the pipeline."""
