"""One check a file. Each takes the Case, and returns its verdicts or raises CannotTellError."""
