"""The AdmissionReview server, its certificates and its two configurations."""
