"""What a task does with the rows that have met in it."""
