name: ts-lr-bands
paradigms:
  - LeftRightImagery
  - MotorImagery
pipeline:
  - name: ReferenceDecoder
    from: bci_mtml
    parameters:
      method: ts-lr-bands
