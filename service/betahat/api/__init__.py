"""HTTP: the app, its routes and schemas by topic, and the guards around them."""
