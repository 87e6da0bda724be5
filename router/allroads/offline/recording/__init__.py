"""Recordings of real replies: their format, and `allroads record`."""
