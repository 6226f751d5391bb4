"""Turns the nodes of a plan into RDDs and jobs."""
