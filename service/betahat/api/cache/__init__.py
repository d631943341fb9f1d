"""Tables and fitted models, kept by content hash."""
