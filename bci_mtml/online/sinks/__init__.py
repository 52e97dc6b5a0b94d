"""Where commands, decisions and the signal go, one module for each kind of receiver; see `online.sink`."""
