"""What spebert_tf is compared with."""
