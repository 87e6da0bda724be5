"""The policy that `allroads tune` writes: each action's expected gain against its price."""
