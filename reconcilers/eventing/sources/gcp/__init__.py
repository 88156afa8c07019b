"""knative-gcp's five kinds of source: one file a kind, and what they share."""
