"""gRPC over mutual TLS, as every party uses it."""
