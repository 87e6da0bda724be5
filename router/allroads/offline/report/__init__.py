"""What `eval` found, for a terminal and as a page."""
