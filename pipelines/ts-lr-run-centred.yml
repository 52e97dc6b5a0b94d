name: ts-lr-run-centred
paradigms:
  - LeftRightImagery
  - MotorImagery
pipeline:
  - name: ReferenceDecoder
    from: bci_mtml
    parameters:
      method: ts-lr-run-centred
