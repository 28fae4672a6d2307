"""One module for each method that a job can name."""
