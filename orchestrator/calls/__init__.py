"""One call from admission to its outcome: gates, budget, slots, retries, checks, repair and retention."""
