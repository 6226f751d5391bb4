"""Range layouts: making, saving and loading them."""
