"""What an operator asks: what a node offers, who holds it, and why something is wrong."""
