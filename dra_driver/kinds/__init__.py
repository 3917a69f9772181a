"""One module or folder per device kind. Nothing outside this package branches on the kind."""
