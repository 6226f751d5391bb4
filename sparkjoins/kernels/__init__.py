"""Algorithms that run inside one task. Nothing here imports PySpark."""
