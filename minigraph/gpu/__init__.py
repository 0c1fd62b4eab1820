"""The CUDA backend. Importing it starts no CUDA."""
