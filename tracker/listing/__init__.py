"""Finding issues and summing them up, for the pages and the API alike."""
