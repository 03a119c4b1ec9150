"""`batchyard selftest`: short jobs that try, on a deployed stack, what Batchyard assumes about Azure."""
