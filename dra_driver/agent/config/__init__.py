"""The agent's configuration: flags over variables over the file over the defaults."""
