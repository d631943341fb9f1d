"""HTTP: the app, its routes, and the guards around them."""
