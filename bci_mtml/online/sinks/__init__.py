"""Where the results of decoding go, one module for each destination; see `online.sink`."""
