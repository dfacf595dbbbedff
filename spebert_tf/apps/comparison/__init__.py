"""`spebert compare --input_file`: finished models side by side on the same labelled rows."""
