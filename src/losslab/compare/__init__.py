"""`report`: compares runs, and the logs of other programs, in one table and one chart."""
