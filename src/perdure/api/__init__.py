"""The verbs. The package's top level offers them all."""
