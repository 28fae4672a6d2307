"""State that outlasts a crash."""
