"""Certificates, the roster and signed records."""
