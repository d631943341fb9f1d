"""What a model says about the response, overall and by segment."""
