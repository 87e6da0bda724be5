"""What limits the calls to a model: retries, a circuit breaker, concurrency, and estimates of size."""
