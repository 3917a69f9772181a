"""What operators run by hand. The agent and the controller import none of it."""
