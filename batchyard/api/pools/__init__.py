"""What `Workspace` tells about pools, their nodes and their GPUs."""
