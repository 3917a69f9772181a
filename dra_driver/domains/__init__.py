"""Domains: what they are, and what the agent and the controller each do for them."""
