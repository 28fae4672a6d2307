"""A study from the side of its users: the jobs that they ask for, and checks on their own rows."""
