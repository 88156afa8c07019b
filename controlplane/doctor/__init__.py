"""Checks of a cluster and a project, before and after an install. Nothing here stores anything."""
