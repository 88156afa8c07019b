"""A Broker's events, apart from any delivery: watching them pass, and replaying past ones to one Trigger."""
