"""Doing the work of any study, on cores or a cluster, in a folder from which it can be resumed."""
