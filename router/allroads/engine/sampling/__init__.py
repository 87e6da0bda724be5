"""Drawing and scoring the cheap models' replies to one request. Start with `sampler.py`."""
