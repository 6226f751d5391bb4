"""A call's arguments, checked and turned into what a plan starts from."""
