name: rpa
paradigms:
  - LeftRightImagery
  - MotorImagery
pipeline:
  - name: ReferenceDecoder
    from: bci_mtml
    parameters:
      method: rpa
