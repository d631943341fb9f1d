"""Which model to prefer, and which terms matter most."""
