"""What to do, decided on the driver: sampling, the chooser, and the plan that explains it."""
