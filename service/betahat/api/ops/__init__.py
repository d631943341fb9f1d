"""What an operator relies on: admission, keys, threads, logs and metrics."""
