"""The routes, which `api/app.py` puts together."""
