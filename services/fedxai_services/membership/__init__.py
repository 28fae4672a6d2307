"""Setting a federation up: each party's folder, and the two files that parties exchange."""
