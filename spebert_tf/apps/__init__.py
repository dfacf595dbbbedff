"""What people see: the server, the labelling page, summaries and reports."""
