"""One module per page. urls.py says who may use each view."""
