"""What every layer needs: errors, limits, files, channel names and the band-pass filter."""
