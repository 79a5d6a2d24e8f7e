"""What every other part speaks of: specs, problems, algorithms, settings, reports and errors."""
