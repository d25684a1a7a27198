"""The commands. Each lives in a module of its name, imported only when it is run."""
