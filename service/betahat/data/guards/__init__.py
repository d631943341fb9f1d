"""Measures a file before a library unpacks it, so that a small one cannot take all the memory."""
