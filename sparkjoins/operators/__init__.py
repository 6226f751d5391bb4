"""Operators other than the two-way join. Each gives a kernel and says what it needs."""
