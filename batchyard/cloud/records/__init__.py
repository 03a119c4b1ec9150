"""The record of each run, which is kept on the runs share."""
