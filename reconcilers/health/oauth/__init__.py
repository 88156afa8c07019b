"""Nine controllers that watch over an OAuth or OIDC server behind an Ingress."""
