"""Which stages run on which data: SpeBERT, Speedy SBERT and the automatic recipe."""
