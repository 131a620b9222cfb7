"""The mirror, its snapshots and its pool of worktrees. Everything here blocks: call it off the event loop."""
