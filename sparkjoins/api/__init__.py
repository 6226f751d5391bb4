"""The public calls: each checks its arguments, and hands them to a strategy or operator."""
