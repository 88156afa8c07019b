"""Controllers that report on the ControlPlane: the roll-up and the OAuth server's health."""
