"""`sj.report()`: what each line's keyed call did, and what to do about it."""
