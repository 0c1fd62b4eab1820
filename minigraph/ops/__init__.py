"""The ops, one family to a file."""
