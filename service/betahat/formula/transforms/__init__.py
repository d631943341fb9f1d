"""The functions that turn numbers into columns of a design, each behind one protocol."""
