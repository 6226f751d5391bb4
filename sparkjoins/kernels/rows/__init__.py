"""Rows in bulk: batches, their sizes, their bytes, and what to do when they do not fit."""
