"""The targets-config made ready for use, and the filters that choose an event's targets."""
