"""What the client and the runner on a node write for each other. Standard library only, Python 3.10 or later."""
