"""Geometry for the SVG that templates draw. Pure functions from values to coordinates."""
