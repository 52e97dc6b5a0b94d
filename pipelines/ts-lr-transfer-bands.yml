name: ts-lr-transfer-bands
paradigms:
  - LeftRightImagery
  - MotorImagery
pipeline:
  - name: ReferenceDecoder
    from: bci_mtml
    parameters:
      method: ts-lr-transfer-bands
