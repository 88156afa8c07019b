"""The one dispatcher: an attempt, its reply, and what follows a failure."""
