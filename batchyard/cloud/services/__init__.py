"""Clients of Batch, Azure Files and Blob Storage, and how they sign in."""
