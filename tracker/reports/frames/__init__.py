"""How test runners name a test and give its verdict. Every module here is loaded."""
