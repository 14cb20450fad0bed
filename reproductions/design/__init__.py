"""What to run, and what it will take. Nothing here runs a job."""
