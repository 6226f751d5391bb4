"""What keys mean: equality, hashes, order, and summaries of many."""
