"""The sources other than LSL, and what turns any source into a signal and cues; see `online.source`."""
