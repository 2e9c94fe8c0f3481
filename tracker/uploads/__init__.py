"""Results from CI: known cases get reported runs, and unknown failures go to the inbox. See docs/ci-upload.md."""
