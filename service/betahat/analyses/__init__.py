"""One module for each analysis, with its request, its function and its result. `registry.py` lists them."""
