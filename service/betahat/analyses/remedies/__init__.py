"""Other ways to fit, for when an assumption of least squares fails."""
