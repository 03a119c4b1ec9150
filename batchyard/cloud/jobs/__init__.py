"""Runs as Batch jobs: submitting them, working out their state, moving and stopping them."""
