"""Plain data and errors. Imports nothing of ours."""
