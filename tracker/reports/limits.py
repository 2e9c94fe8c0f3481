"""Every bound on what is read and kept. docs/reports.md lists them."""

MB = 1024 * 1024

# Input past these is refused.
TEXT_BYTES = 1024 * MB
EXPANSION = 500
EXPANSION_ALLOWANCE = 16 * MB
ARCHIVE_FILES = 2_000
ARCHIVE_DEPTH = 2
XML_DEPTH = 100
FAILURE_MENTIONS = 50_000

# Past these, less is kept.
XML_TAG_BYTES = 4 * MB
ROUTINE_MATCHES = 50_000
NAMESAKES = 100
TENSORS = 50
EXCERPT_CHARS = 3_000
LINE_CHARS = 500
