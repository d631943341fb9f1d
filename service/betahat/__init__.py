"""Multiple linear regression as a REST microservice."""
