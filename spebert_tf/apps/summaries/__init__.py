"""What a file of texts is about: shares, changes and new topics."""
