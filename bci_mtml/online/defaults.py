"""Default settings, in a module of their own so that `--help` can show them without loading the decoder."""

THRESHOLD = 0.6
FALSE_ACTIVATIONS = 2.0  # a minute of rest
# In seconds.
STEP = 0.125
LONGEST_WINDOW = 2.0
SMOOTHING = 0.25
MEMORY_SECONDS = 200.0
REST_SECONDS = 30.0
LONGEST_REST = 600
MAX_GAP = 0.1
MAX_LAG = 0.5
TIMEOUT = 15.0
POLL_SECONDS = 0.005
