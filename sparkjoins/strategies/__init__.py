"""One module per strategy. Each carries out a decision, as a routing over the exchange."""
