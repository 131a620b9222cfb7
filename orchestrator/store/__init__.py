"""The database and the journal of each run."""
