"""Request logs: one reader a format, and what is checked in all of them."""
