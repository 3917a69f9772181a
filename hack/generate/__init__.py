"""`make generate`: the files that follow from the config's models and the kinds' descriptions."""
