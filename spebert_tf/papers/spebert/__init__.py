"""SpeBERT: part pooling, fused with [CLS], on one task."""
