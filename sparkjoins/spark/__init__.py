"""What it takes to live inside PySpark: its private names, shipping and cleaning up."""
