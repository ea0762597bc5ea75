"""The commands of tools/dev. They use the standard library alone, since they run before anything is installed."""
