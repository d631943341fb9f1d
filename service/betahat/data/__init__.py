"""Tables, their hash, and one reader per format."""
