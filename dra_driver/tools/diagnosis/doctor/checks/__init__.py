"""One check in each file. A check returns its verdicts, or raises CannotTellError."""
