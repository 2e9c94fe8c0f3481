"""What `allclose doctor` checks: one module for each part of an installation."""
