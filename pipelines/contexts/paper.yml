# 8-30 Hz, and 0.5-2.5 s after the cue: MOABB counts tmin from the start of the data set's interval.
LeftRightImagery:
  fmin: 8
  fmax: 30
  tmin: 0.5
  tmax: 2.5
MotorImagery:
  fmin: 8
  fmax: 30
  tmin: 0.5
  tmax: 2.5
