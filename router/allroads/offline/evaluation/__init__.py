"""`allroads eval`: replays policies on a recording, and compares them with each model alone.

Start at `evaluate.Evaluation`. `policies` chooses what is replayed, and `caveats` words the report's notes.
"""
