"""What a user chooses for a job, from the text that they type and the columns on offer."""
