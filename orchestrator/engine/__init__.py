"""The workflow's Context, replay, and driving a run."""
