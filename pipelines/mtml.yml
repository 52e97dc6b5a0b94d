name: mtml
paradigms:
  - LeftRightImagery
  - MotorImagery
pipeline:
  - name: MultitaskDecoder
    from: bci_mtml
