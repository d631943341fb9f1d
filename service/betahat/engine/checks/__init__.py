"""The arithmetic of diagnostics: influence, and tests of the assumptions."""
