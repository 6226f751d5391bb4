"""Everything that runs kernels on Spark: reading inputs, the exchange, staging, layouts."""
