"""The command line. stdout is the answer and stderr the narration."""
