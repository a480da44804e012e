"""The network and its training (torch); the model file and prediction (NumPy)."""
