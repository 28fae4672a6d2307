"""fedxai from Python."""
