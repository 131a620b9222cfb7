"""Back ends, which continue a conversation and know nothing of checks, retries or retention."""
