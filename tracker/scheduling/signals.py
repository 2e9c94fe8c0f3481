import threading

# Set when this process learns something, to spare the wait for the next step. Other processes are found by looking.
news = threading.Event()
