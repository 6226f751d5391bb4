"""Where each row goes."""
