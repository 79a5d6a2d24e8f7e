"""Softmax, layer norm and group norm."""
