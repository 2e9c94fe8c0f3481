"""How tools print a failure and its figures. Every module here is loaded."""
