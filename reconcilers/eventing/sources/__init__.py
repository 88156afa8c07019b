"""The kinds of source. Their controllers write routes, and the data plane does the sending."""
