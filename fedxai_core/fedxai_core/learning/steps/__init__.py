"""The steps that methods are built from."""
