"""The controller, which maintains each Domain's claim template, members and status."""
