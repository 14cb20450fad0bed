"""What papers are written in: jobs to plan, rows and claims to fill, and the results made from them."""
