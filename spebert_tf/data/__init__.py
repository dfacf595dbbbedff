"""Files to labelled rows: tables, columns, questions, projects and benchmark tasks."""
