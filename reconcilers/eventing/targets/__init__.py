"""The targets-config: what the data plane needs to know of Brokers and Triggers.

Only this package knows how it is stored. Others use `model` for the values, `reader` and `writer`.
"""
