"""`papagan batch`: answers for a file of requests, or for each row of a sheet."""
