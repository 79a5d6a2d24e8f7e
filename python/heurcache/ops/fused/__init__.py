"""Convolutions together with the step before them, which saves a pass over memory."""
