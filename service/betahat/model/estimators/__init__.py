"""One module for each way to fit. Each gives an `Estimate`."""
