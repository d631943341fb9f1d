"""One function per analysis: a fitted model in, a named result out."""
