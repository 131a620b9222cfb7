"""Values, events, errors and the clock. No I/O."""
