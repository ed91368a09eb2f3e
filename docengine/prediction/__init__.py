"""Layout prediction on new files with the student and the local prior."""
