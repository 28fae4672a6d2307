"""What comes before and after training: describing the rows, and scoring models."""
