"""The jobs that people build from joins, on the same exchange and kernels."""
